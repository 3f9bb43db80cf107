// Command client calls CreateCertificate as istio-agent and ztunnel do, and verifies each reply.
// It reads a target as JSON on standard input, and writes one result for each shape of request.
package main

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/json"
	"encoding/pem"
	"log"
	"os"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/structpb"
	istio "istio.io/api/security/v1alpha1"

	"castellan/interop/svid"
)

type target struct {
	Address, ServerName, Roots, Token, ClusterID string
	ID                                           spiffeid.ID
	// Name ID in ImpersonatedIdentity, as a shared ztunnel does.
	Impersonate bool
}

type result struct {
	Shape     string   `json:"shape"`
	CertChain []string `json:"certChain"`
	Error     string   `json:"error,omitempty"`
}

type shape struct {
	name    string
	key     crypto.Signer
	subject pkix.Name
	minTLS  uint16
	fields  map[string]any
}

func shapes() []shape {
	ec := func(curve elliptic.Curve) crypto.Signer { return must(ecdsa.GenerateKey(curve, rand.Reader)) }
	agent := func(name string, key crypto.Signer) shape {
		subject := pkix.Name{Organization: []string{""}}
		return shape{"istio-agent " + name, key, subject, tls.VersionTLS12, map[string]any{"CertSigner": ""}}
	}
	return []shape{
		agent("RSA-2048", must(rsa.GenerateKey(rand.Reader, 2048))),
		agent("P-256", ec(elliptic.P256())),
		agent("P-384", ec(elliptic.P384())),
		{"ztunnel", ec(elliptic.P256()), pkix.Name{}, tls.VersionTLS13, map[string]any{}},
	}
}

func (s shape) csr(id spiffeid.ID) string {
	names := must(asn1.Marshal([]asn1.RawValue{{Class: asn1.ClassContextSpecific, Tag: 6, Bytes: []byte(id.String())}}))
	der := must(x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		Subject:         s.subject,
		ExtraExtensions: []pkix.Extension{{Id: asn1.ObjectIdentifier{2, 5, 29, 17}, Critical: true, Value: names}},
	}, s.key))
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}))
}

func (s shape) call(to target) ([]string, error) {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: to.ServerName, MinVersion: s.minTLS, MaxVersion: s.minTLS}
	config.RootCAs.AppendCertsFromPEM([]byte(to.Roots))
	connection := must(grpc.NewClient("passthrough:///"+to.Address,
		grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithNoProxy()))
	defer connection.Close()

	request := &istio.IstioCertificateRequest{Csr: s.csr(to.ID), ValidityDuration: 24 * 60 * 60}
	if to.Impersonate {
		s.fields["ImpersonatedIdentity"] = to.ID.String()
	}
	if len(s.fields) > 0 {
		request.Metadata = must(structpb.NewStruct(s.fields))
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+to.Token, "clusterid", to.ClusterID)
	reply, err := istio.NewIstioCertificateServiceClient(connection).CreateCertificate(ctx, request)
	if err != nil {
		return nil, err
	}
	return reply.CertChain, svid.Verify(reply.CertChain, s.key, to.ID)
}

func main() {
	var to target
	if err := json.NewDecoder(os.Stdin).Decode(&to); err != nil {
		log.Fatal(err)
	}
	var results []result
	for _, s := range shapes() {
		chain, err := s.call(to)
		outcome := result{Shape: s.name, CertChain: chain}
		if err != nil {
			outcome.Error = err.Error()
		}
		results = append(results, outcome)
	}
	os.Stdout.Write(must(json.Marshal(results)))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
