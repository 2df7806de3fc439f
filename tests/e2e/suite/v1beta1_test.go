//go:build !v1beta2

package e2e

// The release in go.mod.
const (
	capiVersion  = "v1.9.4"
	capiContract = "v1beta1"
)
