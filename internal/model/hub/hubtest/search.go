package hubtest

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// About is what the hubs say of a repository.
type About struct {
	Task       string
	Tags       []string
	Modified   time.Time
	Downloads  int
	Parameters int64
}

// Describe sets what searches and look-ups say of repo, which needs a Commit too.
func (h *Hub) Describe(repo string, a About) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.abouts[repo] = a
}

type quota struct {
	most, used, refused int
	window              time.Duration
	ends                time.Time
}

// Limit allows so many requests in each window, and answers as Hugging Face does.
func (h *Hub) Limit(requests int, window time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.quota = quota{most: requests, window: window}
}

// Refused returns how many requests went over the limit.
func (h *Hub) Refused() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.quota.refused
}

func (h *Hub) limited(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		h.mu.Lock()
		q, over := &h.quota, false
		if q.most > 0 {
			if time.Now().After(q.ends) {
				q.used, q.ends = 0, time.Now().Add(q.window)
			}
			q.used++
			if q.used > q.most {
				q.refused, over = q.refused+1, true
			}
			w.Header().Set("RateLimit", fmt.Sprintf(`"api";r=%d;t=%d`, max(0, q.most-q.used), time.Until(q.ends)/time.Second+1))
		}
		h.mu.Unlock()
		if over {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		next.ServeHTTP(w, r)
	}
}

// model needs the lock.
func (h *Hub) model(repo, commit string) object {
	a := h.abouts[repo]
	m := object{"id": repo, "sha": commit, "gated": false, "pipeline_tag": a.Task, "tags": a.Tags, "downloads": a.Downloads, "safetensors": object{"total": a.Parameters}}
	if h.tokens[repo] != "" {
		m["gated"] = "manual"
	}
	if !a.Modified.IsZero() {
		m["lastModified"] = a.Modified.UTC().Format("2006-01-02T15:04:05.000Z")
	}
	return m
}

// modelScopeModel needs the lock.
func (h *Hub) modelScopeModel(repo string) object {
	a, bytes := h.abouts[repo], 0
	for _, content := range h.commits[repo+"@"+h.heads[repo]] {
		bytes += len(content)
	}
	m := object{"id": repo, "gated": h.tokens[repo] != "", "tasks": []string{a.Task}, "tags": a.Tags, "downloads": a.Downloads, "file_size": bytes}
	if !a.Modified.IsZero() {
		m["last_modified"] = a.Modified.UTC().Format(time.RFC3339)
	}
	return m
}

func (h *Hub) info(w http.ResponseWriter, r *http.Request, commit string, _ Files) {
	h.mu.Lock()
	defer h.mu.Unlock()
	reply(w, h.model(r.PathValue("org")+"/"+r.PathValue("repo"), commit))
}

func (h *Hub) modelScopeInfo(w http.ResponseWriter, r *http.Request, _ string, _ Files) {
	h.mu.Lock()
	defer h.mu.Unlock()
	reply(w, object{"success": true, "data": h.modelScopeModel(r.PathValue("org") + "/" + r.PathValue("repo"))})
}

// matches needs the lock.
func (h *Hub) matches(r *http.Request, author, task string, tags []string) []string {
	h.requests++
	repos := slices.DeleteFunc(slices.Sorted(maps.Keys(h.heads)), func(repo string) bool {
		a := h.abouts[repo]
		return !strings.Contains(strings.ToLower(repo), strings.ToLower(r.FormValue("search"))) ||
			author != "" && !strings.HasPrefix(repo, author+"/") || task != "" && task != a.Task ||
			r.FormValue("gated") == "false" && h.tokens[repo] != "" ||
			slices.ContainsFunc(tags, func(tag string) bool { return !slices.Contains(a.Tags, tag) })
	})
	switch r.FormValue("sort") {
	case "downloads":
		slices.SortStableFunc(repos, func(a, b string) int { return cmp.Compare(h.abouts[b].Downloads, h.abouts[a].Downloads) })
	case "lastModified", "last_modified":
		slices.SortStableFunc(repos, func(a, b string) int { return h.abouts[b].Modified.Compare(h.abouts[a].Modified) })
	}
	return repos
}

func number(r *http.Request, name string) int {
	n, _ := strconv.Atoi(r.FormValue(name))
	return n
}

func (h *Hub) search(w http.ResponseWriter, r *http.Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	query, from := r.URL.Query(), number(r, "cursor")
	repos := h.matches(r, query.Get("author"), query.Get("pipeline_tag"), query["filter"])
	repos = repos[min(from, len(repos)):]
	if most := min(pageSize, cmp.Or(number(r, "limit"), pageSize)); len(repos) > most {
		repos = repos[:most]
		query.Set("cursor", strconv.Itoa(from+most))
		w.Header().Set("Link", fmt.Sprintf(`<http://%s%s?%s>; rel="next"`, r.Host, r.URL.Path, query.Encode()))
	}
	page := []object{}
	for _, repo := range repos {
		page = append(page, h.model(repo, h.heads[repo]))
	}
	reply(w, page)
}

func (h *Hub) modelScopeSearch(w http.ResponseWriter, r *http.Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	n, size := number(r, "page_number"), number(r, "page_size")
	if n < 1 || size < 1 || size > 50 || n*size > 3000 {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	repos, page := h.matches(r, r.FormValue("owner"), r.FormValue("filter.task"), slices.Concat(r.Form["filter.library"], r.Form["filter.custom_tag"])), []object{}
	for _, repo := range repos[min((n-1)*size, len(repos)):min(n*size, len(repos))] {
		page = append(page, h.modelScopeModel(repo))
	}
	reply(w, object{"success": true, "data": object{"models": page, "total_count": len(repos)}})
}
