package inspect

import (
	"maps"
	"path"
	"slices"
	"strings"

	"drayman/internal/core/receipt"
)

// findPackages lists the sources of the profile's Python packages, and takes the first one's version.
func (c *capture) findPackages(program string) {
	for _, name := range c.profile.Packages {
		sites := c.sites(name, program)
		i := slices.IndexFunc(sites, func(site string) bool { return c.view.isFile(path.Join(site, name, "__init__.py")) })
		if i < 0 {
			if !c.receipt.Planned() {
				c.addUnknown(receipt.Source, name, "the package was not found; add its folder to the engine's profile under `files`")
			}
			continue
		}
		c.addTree(receipt.Source, name, path.Join(sites[i], name))
		if found := c.view.glob(path.Join(sites[i], name+"-*.dist-info")); len(found) == 1 && c.receipt.Identity.Version.IsZero() {
			c.receipt.Identity.Version = receipt.Known(strings.TrimSuffix(strings.TrimPrefix(path.Base(found[0]), name+"-"), ".dist-info"))
		}
	}
}

// sites returns the folders that may hold a package, the most likely first. It
// does not ask Python, since that would run code in what is being inspected.
func (c *capture) sites(name, program string) []string {
	var sites []string
	for _, at := range slices.Sorted(maps.Keys(c.mapped)) {
		if i := strings.LastIndex(at, "/"+name+"/"); i > 0 && c.mapped[at].code {
			sites = append(sites, at[:i])
		}
	}
	if slices.Contains(leading(c.words), "-m") {
		sites = append(sites, c.view.dir)
	}
	sites = append(sites, strings.FieldsFunc(c.env["PYTHONPATH"], func(r rune) bool { return r == ':' })...)
	python := "python3*"
	if base := path.Base(program); strings.HasPrefix(base, "python3.") {
		python = base
	}
	var prefixes []string
	for _, word := range leading(c.words) {
		if at := c.lookPath(word); c.view.isFile(at) {
			prefixes = append(prefixes, path.Dir(path.Dir(c.view.abs(at))))
		}
	}
	for _, prefix := range append(prefixes, c.env["VIRTUAL_ENV"], path.Join(c.env["HOME"], ".local"), path.Dir(path.Dir(program)), "/usr/local") {
		sites = append(sites, c.view.glob(path.Join("/", prefix, "lib", python, "*-packages"))...)
	}
	return append(sites, "/usr/lib/python3/dist-packages")
}
