package hub

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

const (
	maxPages = 200 // of a thousand files each
	// A file above largestWhole is fetched in ranges of hugePiece bytes, since Hugging Face's CDN may answer 400 to a
	// request for all of it.
	largestWhole = 50_000_000_000
	hugePiece    = 1 << 30
)

func (c *Client) listHuggingFace(ctx context.Context) (Info, Snapshot, error) {
	api := c.endpoint + "/api/models/" + escape(c.src.Repo)
	var model entry
	if _, err := c.getJSON(ctx, api+"/revision/"+url.PathEscape(c.revision()), &model); err != nil {
		return Info{}, Snapshot{}, err
	}
	info := model.info(HuggingFace)
	snap := Snapshot{Commit: info.Commit}
	if snap.Commit == "" {
		return Info{}, Snapshot{}, errNotAHub
	}
	tree, query := api+"/tree/"+snap.Commit+"?", "recursive=true"
	for range maxPages {
		var page []treeEntry
		header, err := c.getJSON(ctx, tree+query, &page)
		if err != nil {
			return Info{}, Snapshot{}, err
		}
		for _, e := range page {
			if e.Type == "file" {
				snap.Files = append(snap.Files, e.file())
			}
		}
		query = nextQuery(header)
		if query == "" {
			return info, snap, nil
		}
	}
	return Info{}, Snapshot{}, fmt.Errorf("the list of files goes on past %d pages; download the model and name its path", maxPages)
}

type treeEntry struct {
	Type, Path, OID string
	Size            int64
	LFS             *struct{ OID string }
}

func (e treeEntry) file() File {
	if e.LFS != nil { // e.OID is then that of the pointer, not of the content
		return File{Path: e.Path, Size: e.Size, SHA256: hexOf(strings.TrimPrefix(e.LFS.OID, "sha256:"), 64)}
	}
	return File{Path: e.Path, Size: e.Size, GitSHA1: hexOf(e.OID, 40)}
}

// nextQuery takes only the query from the link to the next page: mirrors pass on links to the hub
// itself, and the token must stay with the endpoint.
func nextQuery(h http.Header) string {
	for _, links := range h.Values("Link") {
		for link := range strings.SplitSeq(links, "<") {
			target, params, _ := strings.Cut(link, ">")
			if u, err := url.Parse(target); err == nil && strings.Contains(strings.ReplaceAll(params, `"`, ""), "rel=next") {
				return u.RawQuery
			}
		}
	}
	return ""
}
