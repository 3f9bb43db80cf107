// Command chains gives crypto/x509's verdict on certificate chains, as a TLS client and server would reach it.
//
// Each line of input is a chain, leaf first, then a space and the roots: DER in hex, joined by commas.
// Each line of output is "ok", or the error.
package main

import (
	"crypto/x509"
	"encoding/hex"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
)

func main() {
	input, err := io.ReadAll(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	for line := range strings.Lines(string(input)) {
		chain, roots, _ := strings.Cut(strings.TrimSpace(line), " ")
		if err := verify(chain, roots); err != nil {
			fmt.Printf("%q\n", err.Error())
		} else {
			fmt.Println("ok")
		}
	}
}

func verify(chainList, rootList string) error {
	chain, err := parse(chainList)
	if err != nil {
		return err
	}
	// go-spiffe refuses a whole bundle for one root that it cannot parse.
	roots, err := parse(rootList)
	if err != nil {
		return err
	}
	for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		options := x509.VerifyOptions{Roots: pool(roots), Intermediates: pool(chain[1:]), KeyUsages: []x509.ExtKeyUsage{usage}}
		if _, err := chain[0].Verify(options); err != nil {
			return err
		}
	}
	return nil
}

func parse(list string) ([]*x509.Certificate, error) {
	der, err := hex.DecodeString(strings.ReplaceAll(list, ",", ""))
	if err != nil {
		log.Fatal(err)
	}
	return x509.ParseCertificates(der)
}

func pool(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool
}
