// Command baseline is the least that a CA in Go can do: grpc-go and crypto/x509, with tokens looked up by digest.
// It keeps no ledger and no log. The benchmark gives it its settings as JSON on standard input.
package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"log"
	"net"
	"net/url"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	api "istio.io/api/security/v1alpha1"
)

type keyPair struct{ Cert, Key string }

type server struct {
	api.UnimplementedIstioCertificateServiceServer
	ca      tls.Certificate
	rootPEM string
	ids     map[[sha256.Size]byte]*url.URL
}

func (s *server) CreateCertificate(ctx context.Context, request *api.IstioCertificateRequest) (*api.IstioCertificateResponse, error) {
	token := strings.TrimPrefix(strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), ""), "Bearer ")
	id := s.ids[sha256.Sum256([]byte(token))]
	if id == nil {
		return nil, status.Error(codes.Unauthenticated, "unknown token")
	}
	block, _ := pem.Decode([]byte(request.Csr))
	if block == nil {
		return nil, status.Error(codes.InvalidArgument, "the CSR is not PEM")
	}
	csr, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil || csr.CheckSignature() != nil {
		return nil, status.Error(codes.InvalidArgument, "bad CSR")
	}
	now := time.Now()
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		NotBefore:             now.Add(-2 * time.Minute),
		NotAfter:              now.Add(time.Duration(request.ValidityDuration) * time.Second),
		URIs:                  []*url.URL{id},
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}, s.ca.Leaf, csr.PublicKey, s.ca.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	return &api.IstioCertificateResponse{CertChain: []string{string(leaf), s.rootPEM}}, nil
}

// emptyServer is the floor for a server on grpc-go.
type emptyServer struct {
	api.UnimplementedIstioCertificateServiceServer
}

func (emptyServer) CreateCertificate(context.Context, *api.IstioCertificateRequest) (*api.IstioCertificateResponse, error) {
	return &api.IstioCertificateResponse{}, nil
}

func main() {
	var settings struct {
		CA, Serving keyPair
		Callers     []struct{ Token, ID string }
		Empty       bool
	}
	if err := json.NewDecoder(os.Stdin).Decode(&settings); err != nil {
		log.Fatal(err)
	}
	load := func(pair keyPair) tls.Certificate { return must(tls.X509KeyPair([]byte(pair.Cert), []byte(pair.Key))) }
	s := &server{ca: load(settings.CA), rootPEM: settings.CA.Cert, ids: map[[sha256.Size]byte]*url.URL{}}
	for _, caller := range settings.Callers {
		s.ids[sha256.Sum256([]byte(caller.Token))] = must(url.Parse(caller.ID))
	}
	serving := load(settings.Serving)
	grpcServer := grpc.NewServer(grpc.Creds(credentials.NewServerTLSFromCert(&serving)))
	if settings.Empty {
		api.RegisterIstioCertificateServiceServer(grpcServer, emptyServer{})
	} else {
		api.RegisterIstioCertificateServiceServer(grpcServer, s)
	}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Println(listener.Addr())
	log.Fatal(grpcServer.Serve(listener))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
