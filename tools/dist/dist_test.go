package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestDebianVersionsRiseWithHistory(t *testing.T) {
	dpkg, _ := exec.LookPath("dpkg")
	before := "0~"
	for i, c := range []struct{ described, want string }{
		{"fe12345", "0~git19700101000000.fe12345"},
		{"1234567", "0~git19700101000001.1234567"},
		{"nightly/x_1-2-gabc1234-dirty", "0~git19700101000002.nightly.x.1.2.gabc1234+dirty"},
		{"v0.1.0-rc1", "0.1.0~rc1"},
		{"v0.1.0-rc1-2-gabc1234", "0.1.0~rc1+2.gabc1234"},
		{"v0.1.0", "0.1.0"},
		{"v0.1.0-9-gfbc1234", "0.1.0+9.gfbc1234"},
		{"v0.1.0-10-gabc1234-dirty", "0.1.0+10.gabc1234+dirty"},
		{"0.2", "0.2"},
	} {
		got := debianVersion(c.described, time.Unix(int64(i), 0).UTC())
		if got != c.want {
			t.Errorf("%s gives %s, want %s", c.described, got, c.want)
		}
		if dpkg != "" && exec.Command(dpkg, "--compare-versions", before, "lt", got).Run() != nil {
			t.Errorf("dpkg does not put %s before %s", before, got)
		}
		before = got
	}
}

const mit = "Copyright A\n\nPermission is hereby granted, free\nof charge, to any person"

func TestLicencesOfAModule(t *testing.T) {
	for name, c := range map[string]struct {
		files         map[string]string
		want, refusal string
	}{
		"permissive":          {files: map[string]string{"LICENSE.md": mit, "unused/COPYING": "GNU General Public License"}, want: "Copyright A"},
		"beside the package":  {files: map[string]string{"LICENSE": mit, "a/NOTICE": "Credit B"}, want: "Credit B"},
		"beside its data":     {files: map[string]string{"LICENSE": mit, "a/b/data/font.LICENSE.txt": "Credit C"}, want: "Credit C"},
		"missing":             {files: map[string]string{"a/b/license.go": mit}, refusal: "has no licence"},
		"unknown":             {files: map[string]string{"LICENSE": "All rights reserved."}, refusal: "has no licence"},
		"copyleft":            {files: map[string]string{"COPYING": "GNU LESSER GENERAL\n PUBLIC LICENSE"}, refusal: "not permissive"},
		"copyleft in a part":  {files: map[string]string{"LICENSE": mit, "a/LICENSE": "Mozilla Public License"}, refusal: "not permissive"},
		"permissive, but not": {files: map[string]string{"LICENSE": "Commons Clause\n" + mit}, refusal: "not permissive"},
	} {
		root := t.TempDir()
		for file, text := range c.files {
			path := filepath.Join(root, file)
			if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, []byte(text), 0o600) != nil {
				t.Fatal("cannot write", path)
			}
		}
		p := goPackage{Dir: filepath.Join(root, "a/b"), EmbedFiles: []string{"data/font"}, Module: &goModule{Path: "example.org/m", Version: "v1", Dir: root}}
		got, err := render(components([]goPackage{p}))
		if (err != nil) != (c.refusal != "") || (err != nil && !strings.Contains(err.Error(), c.refusal)) || !strings.Contains(got, c.want) {
			t.Errorf("%s: error %v, text:\n%s", name, err, got)
		}
	}
}

func TestNoticesOfDrayman(t *testing.T) {
	if testing.Short() {
		t.Skip("asks the go command")
	}
	got, err := notices([]string{"linux/amd64", "darwin/arm64"})
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"The Go Authors", "SQLite Is Public Domain", "Rich Felker", "github.com/spf13/cobra v", "github.com/ebitengine/purego v"} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is missing", want)
		}
	}
	if strings.Contains(got, "pgregory.net/rapid") {
		t.Error("a library of the tests is listed")
	}
}

func TestManualFollowsTheHelp(t *testing.T) {
	texts := map[string]string{
		"":    "Top\n\nUsage:\n  drayman\n\nAvailable Commands:\n  help   Help\n  get    Get\n",
		"get": ".so a\\b\n\nFlags:\n  -h, --help       help\n      --to FILE    where it goes\n\nGlobal Flags:\n  -f, --file FILE   shared\n",
	}
	got, err := manual(func(command []string) (string, error) { return texts[strings.Join(command, " ")], nil }, time.Unix(0, 0).UTC())
	want := ".SH COMMANDS\n.SS drayman \\&get\n\\&.so a\\eb\n.TP\n\\fB\\&\\-\\-to FILE\\fP\n\\&where it goes\n.SH EXIT"
	if err != nil || !strings.Contains(got, want) {
		t.Errorf("error %v, page:\n%s", err, got)
	}
}
