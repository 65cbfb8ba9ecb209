// Command reference writes the two pages of docs/reference that are generated: the commands from their
// help texts, and the configuration keys from the JSON Schema. Run it in the repository's root.
package main

import (
	"log"
	"os"
	"path/filepath"

	"drayman/internal/cli"
	"drayman/internal/config"
)

const folder = "docs/reference"

func main() {
	generated, err := pages()
	if err != nil {
		log.Fatal(err)
	}
	for name, text := range generated {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

// pages returns the text of each generated page by its file name.
func pages() (map[string]string, error) {
	keys, err := configurationPage(config.Schema)
	return map[string]string{"commands.md": commandsPage(cli.Root()), "configuration.md": keys}, err
}
