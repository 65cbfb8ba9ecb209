package install

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"drayman/internal/model/download"
)

// plainVariant is the build whose name has no variant. On Apple silicon it includes Metal.
const plainVariant = "cpu"

type release struct {
	Tag    string  `json:"tag_name"`
	Assets []asset `json:"assets"`
}

type asset struct {
	Name   string `json:"name"`
	URL    string `json:"browser_download_url"`
	Size   int64  `json:"size"`
	Digest string `json:"digest"`
}

// platform is a system and a processor, in Go's words.
type platform struct{ os, arch string }

// offer is a release's build for one platform.
type offer struct {
	version, variant string
	archives         []asset // the build, then the libraries that belong beside it
}

// offers reads names such as llama-b9222-bin-ubuntu-rocm-7.2-x64.tar.gz and whisper-bin-ubuntu-x64.tar.gz.
// The oldest runtime comes first, since it works with the most drivers.
func (r release) offers(p platform) []offer {
	system := map[string]string{"linux": "ubuntu", "darwin": "macos"}[p.os]
	arch := strings.Replace(p.arch, "amd64", "x64", 1)
	name := regexp.MustCompile(`^(?:llama-[\w.]+|whisper)-bin-` + system + `(?:-([\w.-]+))?-` + arch + `\.(?:tar\.gz|zip)$`)
	var offers []offer
	for _, a := range r.Assets {
		match := name.FindStringSubmatch(a.Name)
		if match == nil {
			continue
		}
		o := offer{r.Tag, cmp.Or(match[1], plainVariant), []asset{a}}
		if libraries, ok := r.asset("cudart-" + a.Name); ok {
			o.archives = append(o.archives, libraries)
		}
		offers = append(offers, o)
	}
	slices.SortStableFunc(offers, func(a, b offer) int { return strings.Compare(a.variant, b.variant) })
	return offers
}

func (r release) asset(name string) (asset, bool) {
	if i := slices.IndexFunc(r.Assets, func(a asset) bool { return a.Name == name }); i >= 0 {
		return r.Assets[i], true
	}
	return asset{}, false
}

func (r release) pick(p platform, variant string) (offer, error) {
	var variants []string
	for _, o := range r.offers(p) {
		if isVariant(o.variant, cmp.Or(variant, plainVariant)) {
			return o, nil
		}
		variants = append(variants, o.variant)
	}
	if len(variants) == 0 {
		return offer{}, fmt.Errorf("the release %s has no build for %s/%s", r.Tag, p.os, p.arch)
	}
	return offer{}, fmt.Errorf("the release %s has no %s build for %s/%s: the variants are %s",
		r.Tag, cmp.Or(variant, plainVariant), p.os, p.arch, strings.Join(variants, ", "))
}

// github reads one project's releases. It caches each response, including failures, since a search looks at several
// builds of a release and an unreachable API takes seconds to fail.
type github struct {
	project string
	pages   map[string]func() ([]byte, error) // by address
}

func (g *github) page(ctx context.Context, address string, header http.Header) ([]byte, error) {
	if g.pages[address] == nil {
		g.pages[address] = sync.OnceValues(func() ([]byte, error) {
			body, _, err := download.Page(ctx, address, header)
			return body, err
		})
	}
	return g.pages[address]()
}

// findOffer looks in one release, or in the latest for an empty version.
func (g *github) findOffer(ctx context.Context, p platform, version, variant string) (offer, error) {
	if version != "" && version != latest {
		r, err := g.getRelease(ctx, "/tags/"+url.PathEscape(version))
		if err != nil {
			return offer{}, err
		}
		return r.pick(p, variant)
	}
	r, err := g.getRelease(ctx, "/latest")
	if err != nil {
		return offer{}, err
	}
	o, missing := r.pick(p, variant)
	if missing == nil {
		return o, nil
	}
	// A release appears before all of its files do.
	var recent []release
	if err := g.getJSON(ctx, "?per_page=10", &recent); err != nil {
		return offer{}, errors.Join(missing, err)
	}
	for _, r := range recent {
		if o, err := r.pick(p, variant); err == nil {
			return o, nil
		}
	}
	return offer{}, missing
}

// getRelease fetches a release. A stable release has no binaries, only the tag of a numbered build, so that build is
// returned instead.
func (g *github) getRelease(ctx context.Context, path string) (release, error) {
	var r, build release
	if err := g.getJSON(ctx, path, &r); err != nil {
		return r, err
	}
	pointer, ok := r.asset("nightly-tag.txt")
	if !ok {
		return r, nil
	}
	text, err := g.page(ctx, pointer.URL, nil)
	if err != nil {
		return r, fmt.Errorf("finding the build of %s %s: %w", g.project, r.Tag, err)
	}
	err = g.getJSON(ctx, "/tags/"+url.PathEscape(strings.TrimSpace(string(text))), &build)
	return build, err
}

// getJSON is the only place that sends the token.
func (g *github) getJSON(ctx context.Context, path string, into any) error {
	base := strings.TrimRight(cmp.Or(os.Getenv("DRAYMAN_GITHUB_API"), "https://api.github.com"), "/")
	header := http.Header{"Accept": {"application/vnd.github+json"}}
	if token := strings.TrimSpace(os.Getenv("GITHUB_TOKEN")); token != "" {
		header.Set("Authorization", "Bearer "+token)
	}
	body, err := g.page(ctx, base+"/repos/ggml-org/"+g.project+"/releases"+path, header)
	if refused, ok := errors.AsType[*download.StatusError](err); ok {
		switch refused.Status {
		case http.StatusNotFound:
			return fmt.Errorf("%s has no release %.60q (%w): versions are written like b9222", g.project, path[strings.LastIndex(path, "/")+1:], err)
		case http.StatusUnauthorized:
			return fmt.Errorf("%w: renew or unset GITHUB_TOKEN", err)
		case http.StatusForbidden, http.StatusTooManyRequests:
			return fmt.Errorf("%w: if that is GitHub's rate limit, wait or set GITHUB_TOKEN", err)
		}
	}
	if err == nil {
		err = json.Unmarshal(body, into)
	}
	if err != nil {
		return fmt.Errorf("listing %s's releases: %w", g.project, err)
	}
	return nil
}
