//go:build modules

// Package interop holds Go programs that meet Castellan as the software around it does.
// These imports keep the rest of go-spiffe in go.mod and go.sum.
package interop

import (
	_ "github.com/spiffe/go-spiffe/v2/federation"
	_ "github.com/spiffe/go-spiffe/v2/spiffetls"
	_ "github.com/spiffe/go-spiffe/v2/workloadapi"
)
