// Command jwt gets a JWT-SVID from one Workload API with go-spiffe, and has it checked by the bundles of a second, by
// that one's ValidateJWTSVID, and by a SPIFFE bundle on standard input. It prints the ID that each of them found.
// Usage: jwt AUDIENCE CALLER_SOCKET VERIFIER_SOCKET < BUNDLE
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"

	"github.com/spiffe/go-spiffe/v2/bundle/spiffebundle"
	"github.com/spiffe/go-spiffe/v2/svid/jwtsvid"
	"github.com/spiffe/go-spiffe/v2/workloadapi"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	ctx, audience := context.Background(), os.Args[1]
	caller, verifier := workloadapi.WithAddr("unix://"+os.Args[2]), workloadapi.WithAddr("unix://"+os.Args[3])

	svid := must(workloadapi.FetchJWTSVID(ctx, jwtsvid.Params{Audience: audience}, caller))
	token := svid.Marshal()
	streamed := must(workloadapi.NewJWTSource(ctx, workloadapi.WithClientOptions(verifier)))
	published := must(spiffebundle.Read(svid.ID.TrustDomain(), os.Stdin))
	os.Stdout.Write(must(json.Marshal(map[string]string{
		"fetched":      svid.ID.String(),
		"byStream":     must(jwtsvid.ParseAndValidate(token, streamed, []string{audience})).ID.String(),
		"byAgent":      must(workloadapi.ValidateJWTSVID(ctx, token, audience, verifier)).ID.String(),
		"bySpiffeJSON": must(jwtsvid.ParseAndValidate(token, published, []string{audience})).ID.String(),
	})))
}
