// Command federation meets a bundle endpoint with go-spiffe, from either side.
//
//	federation fetch TRUST_DOMAIN URL ROOTS_FILE [ENDPOINT_ID]   prints the bundle; https_spiffe if an ID is given
//	federation serve TRUST_DOMAIN SVID_DIRECTORY                 serves the directory's roots, and prints the address
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/spiffe/go-spiffe/v2/bundle/spiffebundle"
	"github.com/spiffe/go-spiffe/v2/bundle/x509bundle"
	"github.com/spiffe/go-spiffe/v2/federation"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"github.com/spiffe/go-spiffe/v2/spiffetls/tlsconfig"
	"github.com/spiffe/go-spiffe/v2/svid/x509svid"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func fetch(domain spiffeid.TrustDomain, url, rootsFile string, endpointID []string) error {
	roots := must(x509bundle.Load(domain, rootsFile))
	pool := x509.NewCertPool()
	for _, root := range roots.X509Authorities() {
		pool.AddCert(root)
	}
	profile := federation.WithWebPKIRoots(pool)
	if len(endpointID) > 0 {
		profile = federation.WithSPIFFEAuth(roots, spiffeid.RequireFromString(endpointID[0]))
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	bundle := must(federation.FetchBundle(ctx, domain, url, profile))
	sequence, _ := bundle.SequenceNumber()
	hint, _ := bundle.RefreshHint()
	pem := string(must(bundle.X509Bundle().Marshal()))
	return json.NewEncoder(os.Stdout).Encode(map[string]any{"roots": pem, "sequence": sequence, "hint": hint.Seconds()})
}

func serve(domain spiffeid.TrustDomain, directory string) error {
	file := func(name string) string { return filepath.Join(directory, name) }
	svid := must(x509svid.Load(file("cert-chain.pem"), file("key.pem")))
	bundle := spiffebundle.FromX509Bundle(must(x509bundle.Load(domain, file("root-cert.pem"))))
	// A real bundle also holds keys for JWTs, which Castellan must pass over.
	if err := bundle.AddJWTAuthority("jwt", svid.PrivateKey.Public()); err != nil {
		return err
	}
	listener := must(tls.Listen("tcp", "127.0.0.1:0", tlsconfig.TLSServerConfig(svid)))
	fmt.Println(listener.Addr())
	return http.Serve(listener, must(federation.NewHandler(domain, bundle)))
}

func main() {
	domain := spiffeid.RequireTrustDomainFromString(os.Args[2])
	var err error
	if os.Args[1] == "serve" {
		err = serve(domain, os.Args[3])
	} else {
		err = fetch(domain, os.Args[3], os.Args[4], os.Args[5:])
	}
	if err != nil {
		log.Fatal(err)
	}
}
