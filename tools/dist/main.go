// Command dist makes the parts of a release that take more than a shell. The Makefile and packaging/ call it.
package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/model/gguf/gguftest"
)

const usage = `usage:
  dist notices OS/ARCH...          print the licences of all that is linked or embedded
  dist manual PROGRAM SECONDS      print the manual page, with a Unix time as its date
  dist version DESCRIBED SECONDS   print Debian's version for git describe's, and the commit's time
  dist models DIR                  generate a tiny chat.gguf and embedder.gguf`

func main() {
	log.SetFlags(0)
	if len(os.Args) < 3 {
		log.Fatal(usage)
	}
	text, err := run(os.Args[1], os.Args[2:])
	if err == nil {
		_, err = fmt.Print(text)
	}
	if err != nil {
		log.Fatalf("dist %s: %v", os.Args[1], err)
	}
}

func run(verb string, args []string) (string, error) {
	seconds, err := strconv.ParseInt(args[len(args)-1], 10, 64)
	date, dated := time.Unix(seconds, 0).UTC(), err == nil && len(args) == 2
	switch {
	case verb == "notices":
		return notices(args)
	case verb == "manual" && dated:
		return manual(helpOf(args[0]), date)
	case verb == "version" && dated:
		return debianVersion(args[0], date) + "\n", nil
	case verb == "models":
		return "", models(args[0])
	}
	return "", fmt.Errorf("wrong arguments\n%s", usage)
}

func models(dir string) error {
	if err := gguftest.Write(filepath.Join(dir, "chat.gguf"), gguftest.Spec{}); err != nil {
		return err
	}
	return gguftest.Write(filepath.Join(dir, "embedder.gguf"), gguftest.Spec{Kind: launch.Embedding})
}
