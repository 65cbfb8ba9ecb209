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

	"drayman/internal/download"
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

// offers reads names such as llama-b9222-bin-ubuntu-x64.tar.gz and llama-b9222-bin-ubuntu-rocm-7.2-x64.tar.gz.
// The oldest runtime comes first, since it works with the most drivers.
func (r release) offers(p platform) []offer {
	system := map[string]string{"linux": "ubuntu", "darwin": "macos"}[p.os]
	arch := strings.Replace(p.arch, "amd64", "x64", 1)
	name := regexp.MustCompile(`^llama-[\w.]+-bin-` + system + `(?:-([\w.-]+))?-` + arch + `\.(?:tar\.gz|zip)$`)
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
		return offer{}, fmt.Errorf("llama.cpp %s has no build for %s/%s: build it from source and put llama-server on PATH", r.Tag, p.os, p.arch)
	}
	return offer{}, fmt.Errorf("llama.cpp %s has no %s build for %s/%s: the variants are %s",
		r.Tag, cmp.Or(variant, plainVariant), p.os, p.arch, strings.Join(variants, ", "))
}

// findOffer looks in one release, or in the latest for an empty version.
func findOffer(ctx context.Context, p platform, version, variant string) (offer, error) {
	if version != "" && version != latest {
		r, err := getRelease(ctx, "/tags/"+url.PathEscape(version))
		if err != nil {
			return offer{}, err
		}
		return r.pick(p, variant)
	}
	r, err := getRelease(ctx, "/latest")
	if err != nil {
		return offer{}, err
	}
	o, missing := r.pick(p, variant)
	if missing == nil {
		return o, nil
	}
	// A release appears before all of its files do.
	var recent []release
	if err := getJSON(ctx, "?per_page=10", &recent); err != nil {
		return offer{}, errors.Join(missing, err)
	}
	for _, r := range recent {
		if o, err := r.pick(p, variant); err == nil {
			return o, nil
		}
	}
	return offer{}, missing
}

// getRelease follows a stable release, which holds only the tag of a numbered build, to that build.
func getRelease(ctx context.Context, path string) (release, error) {
	var r, build release
	if err := getJSON(ctx, path, &r); err != nil {
		return r, err
	}
	pointer, ok := r.asset("nightly-tag.txt")
	if !ok {
		return r, nil
	}
	text, _, err := download.Page(ctx, pointer.URL, nil)
	if err != nil {
		return r, fmt.Errorf("finding the build of llama.cpp %s: %w", r.Tag, err)
	}
	err = getJSON(ctx, "/tags/"+url.PathEscape(strings.TrimSpace(string(text))), &build)
	return build, err
}

// getJSON is the only place that sends the token.
func getJSON(ctx context.Context, path string, into any) error {
	base := strings.TrimRight(cmp.Or(os.Getenv("DRAYMAN_GITHUB_API"), "https://api.github.com"), "/")
	header := http.Header{"Accept": {"application/vnd.github+json"}}
	if token := strings.TrimSpace(os.Getenv("GITHUB_TOKEN")); token != "" {
		header.Set("Authorization", "Bearer "+token)
	}
	body, _, err := download.Page(ctx, base+"/repos/ggml-org/llama.cpp/releases"+path, header)
	if refused, ok := errors.AsType[*download.StatusError](err); ok {
		switch refused.Status {
		case http.StatusNotFound:
			return fmt.Errorf("llama.cpp has no release %.60q (%w): versions are written like b9222", path[strings.LastIndex(path, "/")+1:], err)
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
		return fmt.Errorf("listing llama.cpp's releases: %w", err)
	}
	return nil
}
