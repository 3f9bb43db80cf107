package main

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
)

// verify holds every server to the same test: the leaf is for the key and the ID, and chains to the roots.
func (s sample) verify(roots *x509.CertPool) error {
	block, _ := pem.Decode([]byte(s.chain[0]))
	if block == nil {
		return errors.New("the leaf is not PEM")
	}
	leaf, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return err
	}
	if !s.key.PublicKey.Equal(leaf.PublicKey) || len(leaf.URIs) != 1 || leaf.URIs[0].String() != s.id {
		return fmt.Errorf("the leaf is for another key, or for %v and not %s", leaf.URIs, s.id)
	}
	intermediates := x509.NewCertPool()
	for _, element := range s.chain[1:] {
		intermediates.AppendCertsFromPEM([]byte(element))
	}
	_, err = leaf.Verify(x509.VerifyOptions{Roots: roots, Intermediates: intermediates})
	return err
}
