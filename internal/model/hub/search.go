package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/text/progress"
	"drayman/internal/text/suggest"
)

const (
	huggingFacePage = 500
	modelScopePage  = 50
	// A search ends after emptyPages empty pages in a row, in case the links to the next page never end.
	emptyPages = 20
)

// ErrCutShort ends a search whose remaining results the hub will not return. The results before it are valid.
var ErrCutShort = errors.New("the search was cut short")

// Query is a search of one hub. What is zero does not narrow it.
type Query struct {
	Hub     Name     `json:"hub"`
	Text    string   `json:"text,omitempty"` // part of the name
	Author  string   `json:"author,omitempty"`
	Task    string   `json:"task,omitempty"`    // such as text-generation
	Library string   `json:"library,omitempty"` // such as gguf or transformers
	License string   `json:"license,omitempty"`
	Type    string   `json:"model_type,omitempty"` // as in config.json, such as qwen3
	Tags    []string `json:"tags,omitempty"`       // a model must have them all; ModelScope takes one
	// Ungated leaves out gated models.
	Ungated bool `json:"ungated,omitempty"`
	// MinParameters and MaxParameters bound the model's size. A model that does not state its size matches only on
	// ModelScope.
	MinParameters int64  `json:"min_parameters,omitempty"`
	MaxParameters int64  `json:"max_parameters,omitempty"`
	Sort          string `json:"sort,omitempty"`  // one of the hub's sorts; the newest or largest come first
	Limit         int    `json:"limit,omitempty"` // the most models
}

// sorts has each hub's own word for the orders that it knows.
var sorts = map[Name]map[string]string{
	HuggingFace: {"created": "createdAt", "modified": "lastModified", "downloads": "downloads", "likes": "likes", "trending": "trendingScore"},
	ModelScope:  {"modified": "last_modified", "downloads": "downloads", "likes": "likes"},
}

// order returns the hub's word for q.Sort, which may itself be either hub's word.
func (q Query) order() string {
	for _, known := range sorts {
		for name, word := range known {
			if strings.EqualFold(q.Sort, name) || strings.EqualFold(q.Sort, word) {
				return sorts[q.Hub][name]
			}
		}
	}
	return ""
}

// Check says what is wrong with a query, without the network.
func (q Query) Check() error {
	switch {
	case sorts[q.Hub] == nil:
		return fmt.Errorf("there is no hub called %q; write %s or %s", q.Hub, HuggingFace, ModelScope)
	case q.Sort != "" && q.order() == "":
		known := slices.Sorted(maps.Keys(sorts[q.Hub]))
		return fmt.Errorf("%s cannot sort by %q%s; choose one of %s", q.Hub, q.Sort, suggest.Hint(q.Sort, known), strings.Join(known, ", "))
	case q.Hub == ModelScope && len(q.Tags) > 1:
		return errors.New("ModelScope searches by one tag at a time; narrow it by the task, the library, the model type or the licence")
	case q.Limit < 0, q.MinParameters < 0, q.MaxParameters < 0:
		return errors.New("a search's limit and its numbers of parameters cannot be negative")
	case q.MaxParameters > 0 && q.MinParameters > q.MaxParameters:
		return errors.New("a search's least number of parameters is above its greatest")
	}
	return nil
}

// Search yields the models that match, holding one page at a time. An error is the last thing yielded.
// It sits out rate limits, and says so to p, which may be nil. A model that changes meanwhile may come twice.
func Search(ctx context.Context, q Query, p progress.Reporter) iter.Seq2[Info, error] {
	return func(yield func(Info, error) bool) {
		if err := q.Check(); err != nil {
			yield(Info{}, err)
			return
		}
		c, err := New(Source{Hub: q.Hub})
		if err != nil {
			yield(Info{}, err)
			return
		}
		c = c.WaitingOutLimits(p)
		pages, given := c.searchHuggingFace, 0
		if q.Hub == ModelScope {
			pages = c.searchModelScope
		}
		err = pages(ctx, q, func(page []entry) bool {
			for _, e := range page {
				if info := e.info(q.Hub); isRepo(info.Repo) && q.admits(info) {
					given++
					if !yield(info, nil) || given == q.Limit {
						return false
					}
				}
			}
			return true
		})
		if err != nil {
			yield(Info{}, c.explain(err))
		}
	}
}

// admits applies the filters that ModelScope's API does not have.
func (q Query) admits(i Info) bool {
	sized := q.Hub == HuggingFace || i.Parameters == 0 ||
		i.Parameters >= q.MinParameters && (q.MaxParameters == 0 || i.Parameters <= q.MaxParameters)
	return sized && (!q.Ungated || !i.Gated)
}

func (q Query) pageSize(most int) int { return min(most, cmp.Or(q.Limit, most)) }

// given drops the parameters that have no value.
func given(values url.Values) string {
	for name, list := range values {
		values[name] = slices.DeleteFunc(list, func(v string) bool { return v == "" })
	}
	return values.Encode()
}

func (q Query) forHuggingFace() string {
	v := url.Values{
		"search": {q.Text}, "author": {q.Author}, "pipeline_tag": {q.Task}, "filter": append([]string{q.Library, q.Type}, q.Tags...),
		"sort": {q.order()}, "limit": {strconv.Itoa(q.pageSize(huggingFacePage))},
		// `gguf` is left out: it brings each model's chat template along.
		"expand": {"sha", "pipeline_tag", "library_name", "tags", "gated", "createdAt", "lastModified", "downloads", "safetensors"},
	}
	if q.License != "" {
		v.Add("filter", "license:"+q.License)
	}
	if q.Ungated {
		v.Set("gated", "false")
	}
	var bounds []string
	if q.MinParameters > 0 {
		bounds = append(bounds, fmt.Sprint("min:", q.MinParameters))
	}
	if q.MaxParameters > 0 {
		bounds = append(bounds, fmt.Sprint("max:", q.MaxParameters))
	}
	v.Set("num_parameters", strings.Join(bounds, ","))
	return given(v)
}

func (c *Client) searchHuggingFace(ctx context.Context, q Query, more func([]entry) bool) error {
	// Detect a cycle of links in constant memory, by comparing with the link from the last power of two (Brent's
	// algorithm).
	var earlier string
	for query, n, empty := q.forHuggingFace(), 1, 0; query != ""; n++ {
		if query == earlier || empty == emptyPages {
			return fmt.Errorf("%w: the hub's pages lead nowhere; if it is a mirror, search the hub itself", ErrCutShort)
		}
		if n&(n-1) == 0 {
			earlier = query
		}
		var page []entry
		header, err := c.getJSON(ctx, c.endpoint+"/api/models?"+query, &page)
		if err != nil || !more(page) {
			return err
		}
		empty++
		if len(page) > 0 {
			empty = 0
		}
		query = nextQuery(header)
	}
	return nil
}

func (c *Client) searchModelScope(ctx context.Context, q Query, more func([]entry) bool) error {
	size, seen := q.pageSize(modelScopePage), int64(0)
	for n := 1; ; n++ {
		var reply struct {
			Success bool
			Message loose
			Data    struct {
				Models []entry
				Total  loose `json:"total_count"`
			}
		}
		query := given(url.Values{
			"search": {q.Text}, "owner": {q.Author}, "sort": {q.order()}, "page_number": {strconv.Itoa(n)}, "page_size": {strconv.Itoa(size)},
			"filter.task": {q.Task}, "filter.library": {q.Library}, "filter.model_type": {q.Type}, "filter.license": {q.License},
			"filter.custom_tag": slices.Clone(q.Tags),
		})
		if _, err := c.getJSON(ctx, c.endpoint+"/openapi/v1/models?"+query, &reply); err != nil {
			return err
		}
		page, total := reply.Data.Models, reply.Data.Total.number()
		seen += int64(len(page))
		switch {
		case !reply.Success:
			return fmt.Errorf("the hub refused it, saying %.200q", reply.Message)
		case len(page) == 0, !more(page), total > 0 && seen >= total:
			return nil
		case (n+1)*size > modelScopeLimit:
			return fmt.Errorf("%w: ModelScope gives out only the first %d of its %d models; narrow it, or set a limit", ErrCutShort, seen, total)
		}
	}
}
