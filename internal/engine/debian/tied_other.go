//go:build !linux

package debian

import (
	"errors"
	"os/exec"
)

func runTied(*exec.Cmd) error { return errors.ErrUnsupported }
