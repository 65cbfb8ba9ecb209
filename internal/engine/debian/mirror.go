// Package debian unpacks programs from the development suite of Debian or Ubuntu into a private folder.
//
// The system's own apt does the fetching, so its mirror, proxy and credentials apply, and it checks the archive's
// signature. It works on lists of its own: nothing of the system changes, and no root is needed. The folder gets
// every library that the programs need, the C library included, since the system's may be too old.
package debian

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"drayman/internal/engine/kit"
)

// distribution says where the newest packages are, and who signs them.
type distribution struct {
	name, suite, components, keyring string
}

var (
	debian = distribution{"Debian", "testing", "main", "/usr/share/keyrings/debian-archive-keyring.gpg"}
	// Ubuntu has neither Debian's keys nor a mirror of it, but its next release takes these packages from Debian.
	ubuntu = distribution{"Ubuntu", "devel", "main universe", "/usr/share/keyrings/ubuntu-archive-keyring.gpg"}
)

// osRelease reads the variables of /etc/os-release.
func osRelease(text string) map[string]string {
	values := map[string]string{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), "="); ok {
			values[name] = strings.Trim(value, `"'`)
		}
	}
	return values
}

// identify returns the distribution that a system is or derives from, and the name of its release there.
func identify(release map[string]string) (d distribution, codename string, err error) {
	family := strings.Fields(release["ID"] + " " + release["ID_LIKE"])
	switch {
	case slices.Contains(family, "ubuntu") && release["DEBIAN_CODENAME"] == "":
		return ubuntu, cmp.Or(release["UBUNTU_CODENAME"], release["VERSION_CODENAME"]), nil
	case slices.Contains(family, "debian"):
		return debian, cmp.Or(release["DEBIAN_CODENAME"], release["VERSION_CODENAME"]), nil
	}
	return d, "", errors.New("this system is neither Debian nor Ubuntu")
}

// systemMirrors asks apt for the addresses that may be the distribution's.
func systemMirrors(ctx context.Context, codename string) ([]string, error) {
	if _, err := exec.LookPath("apt-get"); err != nil {
		return nil, errors.New("apt-get is not on PATH")
	}
	// Without release information it answers even if the system has never fetched its lists.
	sources, err := kit.Output(kit.Command(ctx, "apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(COMPONENT) $(REPO_URI)"))
	if err != nil {
		return nil, err
	}
	mirrors := rankMirrors(sources, codename)
	if len(mirrors) == 0 {
		return nil, fmt.Errorf("none of apt's sources has the main part of %q", codename)
	}
	return mirrors, nil
}

// rankMirrors returns the likely mirrors, best first, from lines of suite, component and address. Third-party
// repositories use the same suite names as the distribution, so an address that also has an -updates suite goes first.
// A wrong guess later fails the signature check.
func rankMirrors(sources, codename string) []string {
	suites := []string{codename, "oldstable", "stable", "testing", "unstable", "sid"}
	var mirrors []string
	rank := map[string]int{}
	for line := range strings.Lines(sources) {
		fields := strings.Fields(line)
		if len(fields) != 3 || fields[1] != "main" {
			continue
		}
		suite, updates := strings.CutSuffix(fields[0], "-updates")
		address := fields[2]
		if !slices.Contains(suites, suite) {
			continue
		}
		if !slices.Contains(mirrors, address) {
			mirrors = append(mirrors, address)
		}
		switch {
		case updates:
			rank[address] = 2
		case suite == codename:
			rank[address] = max(rank[address], 1)
		}
	}
	slices.SortStableFunc(mirrors, func(a, b string) int { return rank[b] - rank[a] })
	return mirrors
}
