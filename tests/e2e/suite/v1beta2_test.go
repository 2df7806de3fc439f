//go:build v1beta2

package e2e

// The release in v1.12.mod.
const (
	capiVersion  = "v1.12.2"
	capiContract = "v1beta2"
)
