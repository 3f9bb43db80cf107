// Package svid judges a CreateCertificate reply with libraries that share no code with Castellan.
package svid

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spiffe/go-spiffe/v2/bundle/x509bundle"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"github.com/spiffe/go-spiffe/v2/svid/x509svid"
	zx509 "github.com/zmap/zcrypto/x509"
	"github.com/zmap/zlint/v3"
	"github.com/zmap/zlint/v3/lint"
)

// Verify returns what is wrong with certChain as the reply to a request that key signed for id.
func Verify(certChain []string, key crypto.Signer, id spiffeid.ID) error {
	chain, roots, err := split(certChain)
	if err != nil {
		return err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	var chainDER []byte
	for _, certificate := range chain {
		chainDER = append(chainDER, certificate.Raw...)
	}
	// This checks the X509-SVID profile, and that the leaf is for the key.
	if _, err := x509svid.ParseRaw(chainDER, keyDER); err != nil {
		return err
	}
	got, paths, err := x509svid.Verify(chain, x509bundle.FromX509Authorities(id.TrustDomain(), roots))
	if err != nil {
		return err
	}
	if got != id {
		return fmt.Errorf("the leaf is for %s, not %s", got, id)
	}
	var faults []error
	for _, certificate := range paths[0] {
		if certificate.NotAfter.Before(chain[0].NotAfter) {
			faults = append(faults, fmt.Errorf("the leaf outlives %q", certificate.Subject))
		}
		faults = append(faults, Lint(certificate))
	}
	return errors.Join(faults...)
}

// split reads a reply as Istio's clients do: one certificate in each element, then every root in the last.
func split(certChain []string) (chain, roots []*x509.Certificate, err error) {
	if len(certChain) < 2 {
		return nil, nil, fmt.Errorf("cert_chain has %d elements", len(certChain))
	}
	var seen []*x509.Certificate
	for i, element := range certChain {
		var certificates []*x509.Certificate
		var canonical bytes.Buffer
		for block, rest := pem.Decode([]byte(element)); block != nil; block, rest = pem.Decode(rest) {
			certificate, err := x509.ParseCertificate(block.Bytes)
			if err != nil {
				return nil, nil, fmt.Errorf("element %d: %w", i, err)
			}
			if slices.ContainsFunc(seen, certificate.Equal) {
				return nil, nil, fmt.Errorf("%q appears twice", certificate.Subject)
			}
			seen, certificates = append(seen, certificate), append(certificates, certificate)
			canonical.Write(pem.EncodeToMemory(block))
		}
		switch {
		case canonical.String() != element:
			return nil, nil, fmt.Errorf("element %d is not plain PEM that ends in LF", i)
		case i == len(certChain)-1:
			roots = certificates
		case len(certificates) == 1:
			chain = append(chain, certificates[0])
		default:
			return nil, nil, fmt.Errorf("element %d holds %d certificates", i, len(certificates))
		}
	}
	return chain, roots, nil
}

// Lint returns the errors and warnings of zlint's lints for RFC 5280 and the RFCs that profile its keys.
func Lint(certificate *x509.Certificate) error {
	registry, err := lint.GlobalRegistry().Filter(lint.FilterOptions{
		IncludeSources: lint.SourceList{lint.RFC5280, lint.RFC3279, lint.RFC5480, lint.RFC8813},
	})
	if err != nil {
		return err
	}
	parsed, err := zx509.ParseCertificate(certificate.Raw)
	if err != nil {
		return err
	}
	var failed []string
	for name, result := range zlint.LintCertificateEx(parsed, registry).Results {
		if result.Status >= lint.Warn {
			failed = append(failed, name)
		}
	}
	if failed == nil {
		return nil
	}
	slices.Sort(failed)
	return fmt.Errorf("zlint on %q: %s", certificate.Subject, strings.Join(failed, ", "))
}
