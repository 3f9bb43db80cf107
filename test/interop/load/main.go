// Command load is the benchmark's load generator. It reads a job as JSON on standard input and prints the result.
package main

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"log"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

type caller struct{ Token, ID string }

type job struct {
	Protocol, Address, ServerName, Roots string
	// Requests go round the callers in turn.
	Callers []caller
	// How many requests are under way at once, and over how many connections. With none, each makes its own.
	Concurrency, Connections int
	// The run ends at whichever of these comes first.
	Count   int64
	Seconds float64
	// Try a failed request again on a new connection, as istio-agent does while it warms up.
	Retry bool
}

type result struct {
	Issued, Failed, Retries, Verified int
	Seconds, CPUSeconds, P50, P99     float64
	FirstError                        string
}

type request struct {
	key *rsa.PrivateKey
	csr string
}

type sample struct {
	chain []string
	key   *rsa.PrivateKey
	id    string
}

const (
	keys        = 4
	sampleEvery = 100
	maxSamples  = 200
)

func main() {
	var j job
	must(json.NewDecoder(os.Stdin).Decode(&j))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(j.Roots))
	config := &tls.Config{RootCAs: roots, ServerName: j.ServerName}
	dial := func() connection { return dialers[j.Protocol](j.Address, config) }
	requests := make([]request, keys)
	for i := range requests {
		requests[i] = newRequest()
	}
	var pool []connection
	for range j.Connections {
		pool = append(pool, dial())
	}

	var (
		lock      sync.Mutex
		r         result
		latencies []float64
		samples   []sample
		next      atomic.Int64
		workers   sync.WaitGroup
	)
	cpuBefore, began := cpuSeconds(), time.Now()
	deadline := began.Add(time.Duration(j.Seconds * float64(time.Second)))
	attempt := func(worker int, who caller, csr string) ([]string, error) {
		if len(pool) > 0 {
			return pool[worker%len(pool)].sign(who, csr)
		}
		fresh := dial()
		defer fresh.close()
		return fresh.sign(who, csr)
	}
	for worker := range j.Concurrency {
		workers.Go(func() {
			for n := next.Add(1); n <= j.Count && time.Now().Before(deadline); n = next.Add(1) {
				who, asked, start, retries := j.Callers[int(n)%len(j.Callers)], requests[n%keys], time.Now(), 0
				chain, err := attempt(worker, who, asked.csr)
				for ; err != nil && j.Retry && time.Now().Before(deadline); retries++ {
					time.Sleep(min(500*time.Millisecond<<min(retries, 7), time.Minute))
					chain, err = attempt(worker, who, asked.csr)
				}
				lock.Lock()
				r.Retries += retries
				if err == nil {
					latencies = append(latencies, time.Since(start).Seconds()*1000)
					if j.Protocol != "empty" && n%sampleEvery == 1 && len(samples) < maxSamples {
						samples = append(samples, sample{chain, asked.key, who.ID})
					}
				} else if r.Failed++; r.Failed == 1 {
					r.FirstError = err.Error()
				}
				lock.Unlock()
			}
		})
	}
	workers.Wait()
	r.Seconds, r.CPUSeconds, r.Issued = time.Since(began).Seconds(), cpuSeconds()-cpuBefore, len(latencies)

	// After the clock has stopped, so that checking costs the server's figures nothing.
	for _, s := range samples {
		must(s.verify(roots))
		r.Verified++
	}
	if slices.Sort(latencies); r.Issued > 0 {
		r.P50, r.P99 = latencies[r.Issued/2], latencies[r.Issued*99/100]
	}
	must(json.NewEncoder(os.Stdout).Encode(r))
}

// newRequest makes istio-agent's default: an RSA-2048 key.
func newRequest() request {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must(err)
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: pkix.Name{Organization: []string{""}}}, key)
	must(err)
	return request{key, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}))}
}

func cpuSeconds() float64 {
	var usage syscall.Rusage
	must(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
