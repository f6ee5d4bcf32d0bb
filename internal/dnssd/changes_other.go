//go:build !linux

package dnssd

import (
	"errors"
	"os"
)

func openChanges() (*os.File, error) { return nil, errors.ErrUnsupported }
