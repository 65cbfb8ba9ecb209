// Package hubtest stands in for Hugging Face and ModelScope, on loopback.
package hubtest

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const pageSize = 3 // small, so that most listings are paged

// Files is the content of a repository, by path.
type Files map[string]string

// Hub answers as both hubs.
type Hub struct {
	*httptest.Server
	// Cache is the folder, empty at first, that stands for the Hugging Face cache.
	Cache string

	mu        sync.Mutex
	heads     map[string]string // by repository
	commits   map[string]Files  // by repository@commit
	tokens    map[string]string
	abouts    map[string]About
	quota     quota
	sent      int64 // bytes of files
	requests  int
	downloads []string
}

// New starts a hub, and points the test's environment at it and away from the user's cache and tokens.
func New(t testing.TB) *Hub {
	h := Start(t)
	for name, value := range map[string]string{
		"HF_ENDPOINT": h.URL, "MODELSCOPE_ENDPOINT": h.URL, "HF_HOME": t.TempDir(), "HF_HUB_CACHE": h.Cache,
		"HF_TOKEN": "", "HUGGING_FACE_HUB_TOKEN": "", "HF_TOKEN_PATH": "", "MODELSCOPE_API_TOKEN": "", "HF_HUB_OFFLINE": "",
		"HF_HUB_DISABLE_IMPLICIT_TOKEN": "",
	} {
		t.Setenv(name, value)
	}
	return h
}

// Start starts a hub and leaves the environment alone, as a parallel test must.
func Start(t testing.TB) *Hub {
	h := &Hub{Cache: t.TempDir(), heads: map[string]string{}, commits: map[string]Files{}, tokens: map[string]string{}, abouts: map[string]About{}}
	mux := http.NewServeMux()
	hf := http.NewServeMux() // apart, because its pattern overlaps the others
	mux.Handle("GET /api/models/{org}/{repo}/revision/{rev}", h.route(h.info))
	mux.Handle("GET /openapi/v1/models/{org}/{repo}", h.route(h.modelScopeInfo))
	mux.HandleFunc("GET /api/models", h.search)
	mux.HandleFunc("GET /openapi/v1/models", h.modelScopeSearch)
	mux.Handle("GET /api/models/{org}/{repo}/tree/{rev}", h.route(tree))
	mux.Handle("GET /api/v1/models/{org}/{repo}/repo/files", h.route(modelScopeFiles))
	mux.Handle("GET /api/v1/models/{org}/{repo}/repo", h.route(h.content))
	hf.Handle("GET /{org}/{repo}/resolve/{rev}/{path...}", h.route(h.content))
	mux.Handle("/", hf)
	h.Server = httptest.NewServer(h.limited(mux))
	t.Cleanup(h.Close)
	return h
}

// Commit makes files the newest revision of repo, and returns its commit.
func (h *Hub) Commit(repo string, files Files) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	commit := fmt.Sprintf("%x", sha1.Sum(fmt.Append(nil, repo, len(h.commits))))
	h.heads[repo], h.commits[repo+"@"+commit] = commit, maps.Clone(files)
	return commit
}

// Gate makes the files of repo available only to requests that carry token.
func (h *Hub) Gate(repo, token string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.tokens[repo] = token
}

// Traffic returns the number of requests, and the files downloaded, since it was last called.
func (h *Hub) Traffic() (requests int, downloads []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	requests, downloads, h.requests, h.downloads = h.requests, h.downloads, 0, nil
	return requests, downloads
}

// SHA256 is the checksum of content, in hex.
func SHA256(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

func (h *Hub) route(serve func(http.ResponseWriter, *http.Request, string, Files)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		repo, commit := r.PathValue("org")+"/"+r.PathValue("repo"), r.PathValue("rev")+r.FormValue("Revision")
		h.mu.Lock()
		h.requests++
		head, token := h.heads[repo], h.tokens[repo]
		if r.PathValue("rev") == "main" || r.FormValue("Revision") == "master" || commit == "" {
			commit = head
		}
		files := h.commits[repo+"@"+commit]
		h.mu.Unlock()
		// Hugging Face describes and lists a gated repository to anyone, and withholds only its files.
		shut := token != "" && r.Header.Get("Authorization") != "Bearer "+token && !strings.HasPrefix(r.URL.Path, "/api/models/")
		switch {
		case head == "":
			w.Header().Set("X-Error-Message", "Invalid username or password.")
			refuse(w, http.StatusUnauthorized, "RepoNotFound")
		case shut && r.Header.Get("Authorization") == "":
			refuse(w, http.StatusUnauthorized, "GatedRepo")
		case shut:
			w.Header().Set("X-Error-Message", "You are not in the authorized list.")
			refuse(w, http.StatusForbidden, "GatedRepo")
		case files == nil:
			refuse(w, http.StatusNotFound, "RevisionNotFound")
		default:
			serve(w, r, commit, files)
		}
	}
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.Header().Set("X-Error-Code", code)
	w.WriteHeader(status)
}

type object = map[string]any

func reply(w http.ResponseWriter, value any) {
	_ = json.NewEncoder(w).Encode(value) // the client may have left
}

func tree(w http.ResponseWriter, r *http.Request, _ string, files Files) {
	from, _ := strconv.Atoi(r.FormValue("cursor"))
	paths := slices.Sorted(maps.Keys(files))[from:]
	if len(paths) > pageSize {
		paths = paths[:pageSize]
		w.Header().Set("Link", fmt.Sprintf(`<http://%s%s?recursive=true&cursor=%d>; rel="next"`, r.Host, r.URL.Path, from+pageSize))
	}
	page := []object{}
	for _, path := range paths {
		content := files[path]
		blob := sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content))
		entry := object{"type": "file", "path": path, "size": len(content), "oid": fmt.Sprintf("%x", blob)}
		if strings.HasSuffix(path, ".gguf") || strings.HasSuffix(path, ".safetensors") {
			entry["oid"], entry["lfs"] = strings.Repeat("0", 40), object{"oid": SHA256(content)}
		}
		page = append(page, entry)
	}
	reply(w, page)
}

func modelScopeFiles(w http.ResponseWriter, _ *http.Request, commit string, files Files) {
	list := []object{}
	for path, content := range files {
		list = append(list, object{"Type": "blob", "Path": path, "Size": len(content), "Sha256": SHA256(content), "Revision": commit})
	}
	reply(w, object{"Code": 200, "Data": object{"Files": list, "LatestCommitter": object{"Id": "", "ShortId": commit[:8]}}})
}

func (h *Hub) content(w http.ResponseWriter, r *http.Request, _ string, files Files) {
	path := r.PathValue("path") + r.FormValue("FilePath")
	content, ok := files[path]
	if !ok {
		refuse(w, http.StatusNotFound, "EntryNotFound")
		return
	}
	h.mu.Lock()
	h.downloads = append(h.downloads, path)
	h.mu.Unlock()
	http.ServeContent(counted{w, h}, r, "", time.Time{}, strings.NewReader(content))
}

// Sent returns the bytes of files that the hub has sent since it was last called.
func (h *Hub) Sent() (bytes int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	bytes, h.sent = h.sent, 0
	return bytes
}

type counted struct {
	http.ResponseWriter
	h *Hub
}

func (c counted) Write(p []byte) (int, error) {
	c.h.mu.Lock()
	c.h.sent += int64(len(p))
	c.h.mu.Unlock()
	return c.ResponseWriter.Write(p)
}
