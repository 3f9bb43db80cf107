// Command workload follows the Workload API with go-spiffe, and prints a JSON line for each update.
// Usage: workload SOCKET
package main

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"log"
	"os"

	"github.com/spiffe/go-spiffe/v2/bundle/x509bundle"
	"github.com/spiffe/go-spiffe/v2/proto/spiffe/workload"
	"github.com/spiffe/go-spiffe/v2/svid/x509svid"
	"github.com/spiffe/go-spiffe/v2/workloadapi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
)

type update struct {
	ID     string `json:"id"`
	Serial string `json:"serial"`
	// The roots of each trust domain, as PEM: those that came with the SVID, and those of FetchX509Bundles.
	Bundles map[string]string `json:"bundles"`
	Fetched map[string]string `json:"fetched"`
	// The serials in the CRLs of FetchX509SVID, then in those of FetchX509Bundles.
	Revoked []string `json:"revoked"`
}

type watcher struct{ client *workloadapi.Client }

func (w watcher) OnX509ContextUpdate(received *workloadapi.X509Context) {
	svid := received.DefaultSVID()
	id, _, err := x509svid.Verify(svid.Certificates, received.Bundles)
	check(err)
	fetched, err := w.client.FetchX509Bundles(context.Background())
	check(err)
	serial := svid.Certificates[0].SerialNumber.Text(16)
	check(json.NewEncoder(os.Stdout).Encode(update{id.String(), serial, pems(received.Bundles), pems(fetched), revoked()}))
}

func (watcher) OnX509ContextWatchError(err error) { log.Print(err) }

// go-spiffe's client drops the CRLs, so they are read through its generated stubs.
func revoked() (serials []string) {
	connection, err := grpc.NewClient("unix://"+os.Args[1], grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(err)
	defer connection.Close()
	api := workload.NewSpiffeWorkloadAPIClient(connection)
	ctx := metadata.AppendToOutgoingContext(context.Background(), "workload.spiffe.io", "true")
	svids, err := api.FetchX509SVID(ctx, &workload.X509SVIDRequest{})
	check(err)
	withSvid, err := svids.Recv()
	check(err)
	bundles, err := api.FetchX509Bundles(ctx, &workload.X509BundlesRequest{})
	check(err)
	withBundles, err := bundles.Recv()
	check(err)
	for _, der := range append(withSvid.Crl, withBundles.Crl...) {
		crl, err := x509.ParseRevocationList(der)
		check(err)
		for _, entry := range crl.RevokedCertificateEntries {
			serials = append(serials, entry.SerialNumber.Text(16))
		}
	}
	return serials
}

func pems(set *x509bundle.Set) map[string]string {
	result := map[string]string{}
	for _, bundle := range set.Bundles() {
		pem, err := bundle.Marshal()
		check(err)
		result[bundle.TrustDomain().Name()] = string(pem)
	}
	return result
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	client, err := workloadapi.New(context.Background(), workloadapi.WithAddr("unix://"+os.Args[1]))
	check(err)
	check(client.WatchX509Context(context.Background(), watcher{client}))
}
