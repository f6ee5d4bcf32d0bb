// Package seeded makes a package's property tests repeatable. To explore, run
// them with -rapid.seed=0 -rapid.checks=10000.
package seeded

import (
	"flag"
	"os"
	"testing"

	_ "pgregory.net/rapid" // for its flags
)

// Main runs the tests with a fixed seed, unless the command line gives another.
func Main(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}
