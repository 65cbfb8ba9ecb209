package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	licenceName = regexp.MustCompile(`(?i)(^|[-._])((un)?licen[cs]es?|copying|copyright|notice|patents)($|[-._])`)
	// permissive has a phrase of each licence that may be linked: MIT, BSD, Apache-2.0, ISC, Unlicense and zlib.
	permissive = regexp.MustCompile(`(?i)permission is hereby granted, free of charge|redistribution and use in source and binary forms|` +
		`apache license,? version 2\.0|permission to use, copy, modify, and(/or)? distribute this software for any|` +
		`free and unencumbered software released into the public domain|altered source versions must be plainly marked`)
	restrictive = regexp.MustCompile(`(?i)general public license|mozilla public license|eclipse public license|server side public license|` +
		`business source license|elastic license|commons clause|share-?alike|all advertising materials|for non-?commercial (use|purposes) only`)
)

// inventory lists that module's whole graph, tests included. What is linked of it comes with licence files of its own.
const inventory = "modernc.org/sqlite/LICENSE-3RD-PARTY.md"

// component is somebody else's work in the program.
type component struct {
	name, version, root string
	folders             []string // at or below root, whose licence files apply
}

type goPackage struct {
	Dir        string
	EmbedFiles []string
	Module     *goModule // nil in the standard library
}

type goModule struct {
	Path, Version, Dir string
	Main               bool
}

func notices(platforms []string) (string, error) {
	toolchain, err := goCommand(nil, "env", "GOVERSION", "GOROOT")
	if err != nil {
		return "", err
	}
	version, root, _ := strings.Cut(strings.TrimSpace(string(toolchain)), "\n")
	var packages []goPackage
	for _, platform := range platforms {
		system, arch, _ := strings.Cut(platform, "/")
		list, err := goCommand([]string{"GOOS=" + system, "GOARCH=" + arch, "CGO_ENABLED=0"}, "list", "-deps", "-json=Dir,EmbedFiles,Module", "drayman/cmd/drayman")
		if err != nil {
			return "", err
		}
		for d := json.NewDecoder(bytes.NewReader(list)); d.More(); {
			var p goPackage
			if err := d.Decode(&p); err != nil {
				return "", err
			}
			packages = append(packages, p)
		}
	}
	return render(append([]component{goItself(version, root)}, components(packages)...))
}

func goItself(version, root string) component {
	c := component{name: "Go", version: version, root: root, folders: []string{root}}
	// Some systems' packages move the licence. The copies of x/ that Go carries have the same text.
	if len(c.files()) == 0 {
		c.folders = []string{filepath.Join(root, "src/vendor/golang.org/x/net")}
	}
	return c
}

func goCommand(env []string, args ...string) ([]byte, error) {
	cmd := exec.Command("go", args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), env...), os.Stderr
	return cmd.Output()
}

// components are the modules, and each folder of drayman's own that embeds files and has a licence beside them.
func components(packages []goPackage) (all []component) {
	byName := map[string]component{}
	for _, p := range packages {
		if p.Module == nil {
			continue
		}
		folders := []string{p.Dir}
		for _, file := range p.EmbedFiles {
			folders = append(folders, filepath.Dir(filepath.Join(p.Dir, file)))
		}
		for _, folder := range folders {
			if p.Module.Main {
				name, _ := filepath.Rel(p.Module.Dir, folder) // both are absolute
				if c := (component{name: name, root: folder, folders: []string{folder}}); len(c.files()) > 0 {
					byName[name] = c
				}
				continue
			}
			c := component{p.Module.Path, p.Module.Version, p.Module.Dir, byName[p.Module.Path].folders}
			// gonum keeps the notices of code that it has translated in a folder for them.
			c.folders = append(c.folders, filepath.Join(c.root, "THIRD_PARTY_LICENSES"))
			for ; len(folder) >= len(c.root); folder = filepath.Dir(folder) {
				c.folders = append(c.folders, folder)
			}
			byName[c.name] = c
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		all = append(all, byName[name])
	}
	return all
}

// files are the licence files, as paths below the root.
func (c component) files() (files []string) {
	for _, folder := range slices.Compact(slices.Sorted(slices.Values(c.folders))) {
		entries, _ := os.ReadDir(folder) // one that cannot be read has no licence, which is an error
		for _, entry := range entries {
			file, _ := filepath.Rel(c.root, filepath.Join(folder, entry.Name()))
			if !entry.IsDir() && licenceName.MatchString(entry.Name()) && filepath.Ext(file) != ".go" && c.name+"/"+file != inventory {
				files = append(files, file)
			}
		}
	}
	return files
}

func (c component) title() string { return strings.TrimSpace(c.name + " " + c.version) }

func (c component) texts() (string, error) {
	var out strings.Builder
	allowed := false
	for _, file := range c.files() {
		data, err := os.ReadFile(filepath.Join(c.root, file))
		if err != nil {
			return "", err
		}
		flat := strings.Join(strings.Fields(string(data)), " ")
		if terms := restrictive.FindString(flat); terms != "" {
			return "", fmt.Errorf("%s: %s is not permissive (%q); use another library", c.title(), file, terms)
		}
		allowed = allowed || permissive.MatchString(flat)
		fmt.Fprintf(&out, "\n%s\n%s: %s\n\n%s\n", strings.Repeat("=", 78), c.title(), file, strings.Trim(strings.ReplaceAll(string(data), "\r", ""), "\n"))
	}
	if !allowed {
		return "", fmt.Errorf("%s has no licence that is known to be permissive; read its terms, and use another library or add them to tools/dist", c.title())
	}
	return out.String(), nil
}

func render(all []component) (string, error) {
	index, texts := "drayman contains these works of others. Their licences follow.\n\n", ""
	var problems []error
	for _, c := range all {
		text, err := c.texts()
		index, texts, problems = index+"  "+c.title()+"\n", texts+text, append(problems, err)
	}
	return index + texts, errors.Join(problems...)
}
