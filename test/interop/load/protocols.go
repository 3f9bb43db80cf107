package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	api "istio.io/api/security/v1alpha1"
)

type connection interface {
	sign(who caller, csr string) (chain []string, err error)
	close()
}

var dialers = map[string]func(address string, config *tls.Config) connection{"istio": dialIstio, "empty": dialEmpty, "vault": dialVault}

// Istio's clients set no deadline. This one only keeps a stalled run from lasting for ever.
const callLimit = 5 * time.Minute

type istioConnection struct{ channel *grpc.ClientConn }

func dialIstio(address string, config *tls.Config) connection {
	channel, err := grpc.NewClient("passthrough:///"+address, grpc.WithNoProxy(), grpc.WithTransportCredentials(credentials.NewTLS(config)))
	must(err)
	return istioConnection{channel}
}

func (c istioConnection) sign(who caller, csr string) ([]string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), callLimit)
	defer cancel()
	ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+who.Token, "clusterid", "Kubernetes")
	reply, err := api.NewIstioCertificateServiceClient(c.channel).CreateCertificate(ctx, &api.IstioCertificateRequest{Csr: csr, ValidityDuration: 86400})
	return reply.GetCertChain(), err
}

func (c istioConnection) close() { c.channel.Close() }

// emptyConnection makes the same call with no token and no CSR, and expects no certificate.
type emptyConnection struct{ istioConnection }

func dialEmpty(address string, config *tls.Config) connection {
	return emptyConnection{dialIstio(address, config).(istioConnection)}
}

func (c emptyConnection) sign(caller, string) ([]string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), callLimit)
	defer cancel()
	_, err := api.NewIstioCertificateServiceClient(c.channel).CreateCertificate(ctx, &api.IstioCertificateRequest{})
	return nil, err
}

type vaultConnection struct {
	url    string
	client *http.Client
}

func dialVault(address string, config *tls.Config) connection {
	transport := &http.Transport{TLSClientConfig: config.Clone(), ForceAttemptHTTP2: true, MaxConnsPerHost: 1}
	return vaultConnection{"https://" + address + "/v1/pki/sign/mesh", &http.Client{Transport: transport, Timeout: callLimit}}
}

func (c vaultConnection) sign(who caller, csr string) ([]string, error) {
	body, err := json.Marshal(map[string]string{"csr": csr, "uri_sans": who.ID, "ttl": "24h"})
	must(err)
	request, err := http.NewRequest(http.MethodPost, c.url, bytes.NewReader(body))
	must(err)
	request.Header.Set("X-Vault-Token", who.Token)
	response, err := c.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s (%v)", response.Status, text, err)
	}
	var reply struct{ Data struct{ Certificate string } }
	err = json.Unmarshal(text, &reply)
	return []string{reply.Data.Certificate}, err
}

func (c vaultConnection) close() { c.client.CloseIdleConnections() }
