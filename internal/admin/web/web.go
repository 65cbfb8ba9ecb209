// Package web is the dashboard: its static files under /ui/, and the routes that only it needs.
//
// The files are open to all, and hold no data. The page asks for that with the user's key, as any client would.
package web

import (
	"cmp"
	"context"
	"database/sql"
	"net/http"
	"slices"

	"drayman/internal/api"
	"drayman/internal/core/receipt"
	"drayman/internal/serve/timeline"
)

const (
	filesPath    = "/ui"
	timelinePath = "/drayman/v1/timeline"
	sessionPath  = "/drayman/v1/dashboard/session"
	// Below pagesPath are the tools' pages, laid out for this build's own script.
	pagesPath = "/drayman/v1/dashboard/pages"
)

// Options are what the dashboard reads.
type Options struct {
	Timeline *timeline.Timeline
	DB       *sql.DB // has the results, the recipes and the campaigns
	// Receipt inspects a model, without loading it.
	Receipt func(ctx context.Context, model string, rehash bool) (*receipt.Receipt, error)
	Version string
}

// Routes returns the routes.
func Routes(o Options) []api.Route {
	data := func(path string, access api.Access, read func(*api.Exchange) (any, error)) api.Route {
		return api.Route{Pattern: "GET " + path, Access: access, Serve: func(x *api.Exchange) error {
			value, err := read(x)
			if err != nil {
				return err
			}
			x.W.Header().Set("Cache-Control", "no-store")
			return x.JSON(http.StatusOK, value)
		}}
	}
	page := func(path string, read func(*api.Exchange) (any, error)) api.Route {
		return data(pagesPath+path, api.AdminKey, read)
	}
	notFound := api.NotFound("the dashboard is at " + filesPath + "/")
	return []api.Route{
		{Pattern: "GET " + filesPath + "/{path...}", Access: api.NoKey, Serve: serveFile},
		data(sessionPath, api.AnyKey, func(x *api.Exchange) (any, error) { return o.session(x), nil }),
		data(timelinePath, api.AdminKey, func(x *api.Exchange) (any, error) { return o.Timeline.Read(query(x, "after")), nil }),
		page("/bench", func(x *api.Exchange) (any, error) { return o.benchHistory(x.R.Context(), query(x, "model")) }),
		page("/result", func(x *api.Exchange) (any, error) { return o.benchResult(x.R.Context(), query(x, "id")) }),
		page("/recipes", func(x *api.Exchange) (any, error) { return o.recipes(x.R.Context(), x.Config) }),
		page("/recipe", func(x *api.Exchange) (any, error) { return o.recipe(x.R.Context(), x.Config, query(x, "id")) }),
		page("/inspect", func(x *api.Exchange) (any, error) { return o.inspection(x.R.Context(), x.Config, query(x, "model")) }),
		page("/campaigns", func(x *api.Exchange) (any, error) { return o.campaign(x.R.Context(), query(x, "name")) }),
		{Pattern: "GET " + sessionPath + "/", Serve: notFound},
		{Pattern: "GET " + timelinePath + "/", Access: api.AdminKey, Serve: notFound},
		{Pattern: "GET " + pagesPath + "/", Access: api.AdminKey, Serve: notFound},
	}
}

func query(x *api.Exchange, name string) string { return x.R.URL.Query().Get(name) }

// session is who the caller is, and so what the page may show.
type session struct {
	Version string  `json:"version"`
	Admin   bool    `json:"admin"`
	Key     string  `json:"key,omitempty"` // its name
	HasKeys bool    `json:"has_keys"`
	Fleet   bool    `json:"fleet"`   // this node is in one
	Classes []class `json:"classes"` // the highest first
	// ModelClasses has, for each model that the caller may know of, the class that their requests get if they name none.
	ModelClasses map[string]string `json:"model_classes"`
	// DiskRefusal says why the caller may not pull or remove models. It is empty if they may.
	DiskRefusal string `json:"disk_refusal,omitempty"`
}

type class struct {
	Name     string `json:"name"`
	Priority int    `json:"priority"`
	Allowed  bool   `json:"allowed"` // to this key
}

func (o Options) session(x *api.Exchange) session {
	s := session{Version: o.Version, Admin: x.Admin, Key: x.Key.Name, HasKeys: len(x.Config.Keys) > 0, Fleet: x.Config.Store.URL != ""}
	for name, c := range x.Config.Classes {
		given, _ := api.ChooseClass(x.Config, x.Key, name) // the class exists
		s.Classes = append(s.Classes, class{Name: name, Priority: c.Priority, Allowed: given == name})
	}
	if err := x.MayChangeDisk(); err != nil {
		s.DiskRefusal = err.Error()
	}
	s.ModelClasses = map[string]string{}
	for name, model := range x.FleetConfig().Models {
		_, served := x.Remote(name)
		class, err := api.ChooseClass(x.Config, x.Key, model.Class)
		if err == nil && served && (x.Admin || !model.Unlisted) {
			s.ModelClasses[name] = class
		}
	}
	slices.SortFunc(s.Classes, func(a, b class) int { return cmp.Or(b.Priority-a.Priority, cmp.Compare(a.Name, b.Name)) })
	return s
}
