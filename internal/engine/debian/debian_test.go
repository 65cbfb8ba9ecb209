package debian

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"drayman/internal/text/progress"
)

func TestIdentify(t *testing.T) {
	for text, want := range map[string]string{
		"ID=debian\nVERSION_CODENAME=bookworm":                                                  "testing bookworm",
		"ID=ubuntu\nID_LIKE=debian\nVERSION_CODENAME=noble":                                     "devel noble",
		"ID=linuxmint\nID_LIKE=\"ubuntu debian\"\nVERSION_CODENAME=xia\nUBUNTU_CODENAME=noble":  "devel noble",
		"ID=linuxmint\r\nID_LIKE=debian\r\nVERSION_CODENAME=faye\r\nDEBIAN_CODENAME='bookworm'": "testing bookworm",
		"ID=fedora": "",
	} {
		d, codename, err := identify(osRelease(text))
		if got := strings.TrimSpace(d.suite + " " + codename); got != want || (err == nil) != (want != "") {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestTheDistributionsMirrorGoesBeforeVendors(t *testing.T) {
	const sources = `stable main https://browser.example/deb/
bookworm main https://board.example/debian/
bookworm-security main http://mirror.example/debian-security/
bookworm contrib http://other.example/debian/
bookworm main http://mirror.example/debian/
bookworm-updates main http://mirror.example/debian/
nodistro main https://runtime.example/
`
	want := []string{"http://mirror.example/debian/", "https://board.example/debian/", "https://browser.example/deb/"}
	if diff := cmp.Diff(want, rankMirrors(sources, "bookworm")); diff != "" {
		t.Error(diff)
	}
}

func TestVersion(t *testing.T) {
	s := Selection{files: []string{"a-tools_1%3a0.7.0+dfsg-2_amd64.deb", "b_1.9.5-1_amd64.deb"}}
	if a, b := s.Version("a-tools"), s.Version("b"); a != "0.7.0" || b != "1.9.5" {
		t.Errorf("got %q and %q", a, b)
	}
}

func TestAnUnsignedListIsRefusedWhateverTheSystemAllows(t *testing.T) {
	if _, err := exec.LookPath("apt-get"); err != nil {
		t.Skip("this system has no apt-get")
	}
	mirror := t.TempDir()
	suite := filepath.Join(mirror, "dists", debian.suite)
	if err := os.MkdirAll(suite, 0o755); err != nil {
		t.Fatal(err)
	}
	settings := filepath.Join(mirror, "apt.conf")
	for path, content := range map[string]string{
		filepath.Join(suite, "Release"): "Suite: testing\nComponents: main\n",
		settings:                        `Acquire::AllowInsecureRepositories "true"; APT::Get::AllowUnauthenticated "true";`,
	} {
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("APT_CONFIG", settings)
	t.Setenv("LC_ALL", "C")
	a := Archive{distribution: debian, work: t.TempDir(), progress: progress.Discard}
	if err := a.update(t.Context(), "file:"+mirror); err == nil || !strings.Contains(err.Error(), "is not signed") {
		t.Errorf("got %v", err)
	}
}
