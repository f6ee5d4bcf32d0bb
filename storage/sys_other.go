//go:build !linux

package storage

import "os"

// Weir is built for Linux. Elsewhere it runs for development, without the
// guards on memory and wear that sys_linux.go has.

func preallocate(*os.File, int64, int64) error { return nil }
func syncData(f *os.File) error                { return f.Sync() }

type mappings struct{}

func findMappings(string, ...string) mappings { return mappings{} }
func (mappings) release()                     {}
func (mappings) writeByPage()                 {}
