// Command drayman serves many AI models on one machine.
package main

import (
	"os"

	"drayman/internal/cli"
	"drayman/internal/engine/worker"
)

func main() {
	worker.MaybeGuard()
	os.Exit(cli.Main(os.Args[1:], os.Stdout, os.Stderr))
}
