// Command cmd is the scripted worker as a program. Run it with --help for its flags.
package main

import (
	"os"

	"drayman/internal/test/testkit/scripted"
)

func main() { scripted.Main(os.Args[1:]) }
