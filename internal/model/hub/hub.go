// Package hub names and searches for models, and lists and fetches the files of repositories on Hugging Face and
// ModelScope.
//
// A revision is resolved once, to a Snapshot, and every file is then fetched from that commit.
// Nothing that a hub says is trusted as a path: the names, commits and checksums in a Snapshot
// are safe to join to a folder.
package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"drayman/internal/model/download"
	"drayman/internal/text/progress"
)

// Snapshot is a repository at one commit.
type Snapshot struct {
	// Commit is empty only if ModelScope did not say; files are then pinned by checksum alone.
	Commit string `json:"commit"`
	Files  []File `json:"files"`
}

// File is one file of a Snapshot. Hugging Face gives small files a GitSHA1 in place of a SHA256.
type File struct {
	Path    string `json:"path"`
	Size    int64  `json:"size"`
	SHA256  string `json:"sha256,omitempty"`
	GitSHA1 string `json:"git_sha1,omitempty"`
}

// Checksum returns whichever checksum is known, or "".
func (f File) Checksum() string { return cmp.Or(f.SHA256, f.GitSHA1) }

// Client reads one repository.
type Client struct {
	src      Source
	endpoint string // without a final slash
	token    string
	tokenVar string
	offline  bool
	stall    time.Duration
	waits    progress.Reporter // told of waits for a rate limit; nil if the client does not wait
}

// New returns a client for the repository of src, set up from the environment.
func New(src Source) (*Client, error) {
	c := &Client{src: src, offline: isTrue(os.Getenv("HF_HUB_OFFLINE"))}
	endpointVar, endpoint := "HF_ENDPOINT", "https://huggingface.co"
	if src.Hub == ModelScope {
		endpointVar, endpoint = "MODELSCOPE_ENDPOINT", "https://modelscope.cn"
		if os.Getenv(endpointVar) == "" {
			endpointVar = "MODELSCOPE_DOMAIN" // its older name
		}
		c.tokenVar, c.token = "MODELSCOPE_API_TOKEN", cleanToken(os.Getenv("MODELSCOPE_API_TOKEN"))
	} else {
		c.tokenVar, c.token = "HF_TOKEN", huggingFaceToken()
	}
	c.endpoint = strings.TrimRight(cmp.Or(strings.TrimSpace(os.Getenv(endpointVar)), endpoint), "/")
	if src.Hub == ModelScope && !strings.Contains(c.endpoint, "://") {
		c.endpoint = "https://" + c.endpoint // as its own client does
	}
	if u, err := url.Parse(c.endpoint); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, fmt.Errorf("%s is not an address; it should look like %s", endpointVar, endpoint)
	}
	if strings.ContainsFunc(c.token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, fmt.Errorf("the token has a space or a stray character in it; copy it again into %s", c.tokenVar)
	}
	if s, err := strconv.ParseUint(os.Getenv("HF_HUB_DOWNLOAD_TIMEOUT"), 10, 31); err == nil {
		c.stall = time.Duration(s) * time.Second
	}
	return c, nil
}

// Offline returns a client that uses only what is on this machine.
func (c Client) Offline() *Client {
	c.offline = true
	return &c
}

// Resolve asks the hub what the source's revision is now.
func (c *Client) Resolve(ctx context.Context) (Snapshot, error) {
	_, snap, err := c.resolve(ctx)
	return snap, err
}

// Describe is Resolve, with what the hub says of the model.
func (c *Client) Describe(ctx context.Context) (Info, Snapshot, error) {
	info, snap, err := c.resolve(ctx)
	if err == nil && c.src.Hub == ModelScope {
		info, err = c.describeModelScope(ctx)
	}
	info.Hub, info.Repo, info.Commit = c.src.Hub, c.src.Repo, snap.Commit
	return info, snap, err
}

// resolve is Resolve, but also returns the Info that the same requests give.
func (c *Client) resolve(ctx context.Context) (info Info, snap Snapshot, err error) {
	if c.src.Hub == ModelScope {
		snap, err = c.listModelScope(ctx)
	} else {
		info, snap, err = c.listHuggingFace(ctx)
	}
	if err != nil {
		return Info{}, Snapshot{}, c.explain(err)
	}
	snap.Files = slices.DeleteFunc(snap.Files, func(f File) bool { return !safePath(f.Path) || f.Size < 0 })
	return info, snap, nil
}

// Fetch puts file f of a commit at path and verifies it. It uses the Hugging Face cache if the file is there, and
// otherwise the hub. Callers must not fetch to one path concurrently.
func (c *Client) Fetch(ctx context.Context, commit string, f File, path string, p progress.Reporter) error {
	r := download.Request{
		URL:    c.fileURL(commit, f.Path),
		Header: c.header(), Path: path, Size: f.Size, SHA256: f.SHA256, GitSHA1: f.GitSHA1,
		Progress: p, Stall: c.stall,
	}
	if c.src.Hub == HuggingFace && f.Size > largestWhole {
		r.Piece = hugePiece
	}
	if done, err := c.fromCache(ctx, commit, f, r); done || err != nil {
		return err
	}
	if c.offline {
		if download.Verify(ctx, r) != nil {
			return c.explain(errOffline)
		}
		return nil
	}
	return c.explain(download.File(ctx, r))
}

func (c *Client) revision() string { return cmp.Or(c.src.Revision, c.src.Hub.defaultBranch()) }

func (c *Client) fileURL(commit, path string) string {
	if c.src.Hub == ModelScope {
		query := url.Values{"Revision": {cmp.Or(commit, c.revision())}, "FilePath": {path}}
		return c.endpoint + "/api/v1/models/" + escape(c.src.Repo) + "/repo?" + query.Encode()
	}
	return c.endpoint + "/" + escape(c.src.Repo+"/resolve/"+commit+"/"+path)
}

func (c *Client) header() http.Header {
	h := http.Header{}
	if c.token != "" {
		h.Set("Authorization", "Bearer "+c.token)
		if c.src.Hub == ModelScope {
			h.Set("Cookie", "m_session_id="+c.token) // its older routes look only here
		}
	}
	return h
}

func (c *Client) getJSON(ctx context.Context, address string, into any) (http.Header, error) {
	return c.rateLimited(ctx, false, func() (http.Header, error) {
		body, header, err := download.Page(ctx, address, c.header())
		if err == nil && json.Unmarshal(body, into) != nil {
			err = errNotAHub
		}
		return header, err
	})
}

func escape(path string) string { return (&url.URL{Path: path}).EscapedPath() }

// hexOf returns s in lower case if it is n hexadecimal digits, and otherwise "".
func hexOf(s string, n int) string {
	s = strings.ToLower(s)
	if len(s) == n && strings.Trim(s, "0123456789abcdef") == "" {
		return s
	}
	return ""
}

func isTrue(s string) bool {
	return slices.Contains([]string{"1", "true", "yes", "on"}, strings.ToLower(strings.TrimSpace(s)))
}

func cleanToken(s string) string { return strings.TrimSpace(strings.TrimPrefix(s, "\uFEFF")) }
