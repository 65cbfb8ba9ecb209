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
	"strings"

	"drayman/internal/api"
	"drayman/internal/core/reason"
	"drayman/internal/serve/timeline"
	"drayman/internal/tools/inspect/receipt"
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

// Mount returns the routes.
func Mount(o Options) api.Mount {
	return api.Mount{
		Paths: []string{filesPath, timelinePath, sessionPath, pagesPath},
		Open:  []string{filesPath},
		Admin: []string{timelinePath, pagesPath},
		Serve: o.serve,
	}
}

func (o Options) serve(x *api.Exchange) error {
	if err := x.Allow(http.MethodGet); err != nil {
		return err
	}
	if strings.HasPrefix(x.Path, filesPath) {
		return serveFile(x)
	}
	data, err := o.read(x)
	if err != nil {
		return err
	}
	x.W.Header().Set("Cache-Control", "no-store")
	return x.JSON(http.StatusOK, data)
}

func (o Options) read(x *api.Exchange) (any, error) {
	ctx, query := x.R.Context(), x.R.URL.Query()
	switch x.Path {
	case timelinePath:
		return o.Timeline.Read(query.Get("after")), nil
	case sessionPath:
		return o.session(x), nil
	case pagesPath + "/bench":
		return o.benchHistory(ctx, query.Get("model"))
	case pagesPath + "/result":
		return o.benchResult(ctx, query.Get("id"))
	case pagesPath + "/recipes":
		return o.recipes(ctx, x.Config)
	case pagesPath + "/recipe":
		return o.recipe(ctx, x.Config, query.Get("id"))
	case pagesPath + "/inspect":
		return o.inspection(ctx, x.Config, query.Get("model"))
	case pagesPath + "/campaigns":
		return o.campaign(ctx, query.Get("name"))
	}
	return nil, reason.New(reason.UnknownRoute, "there is no route %.200q; the dashboard is at %s/", x.Path, filesPath)
}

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
		_, served := x.Afar(name)
		class, err := api.ChooseClass(x.Config, x.Key, model.Class)
		if err == nil && served && (x.Admin || !model.Unlisted) {
			s.ModelClasses[name] = class
		}
	}
	slices.SortFunc(s.Classes, func(a, b class) int { return cmp.Or(b.Priority-a.Priority, cmp.Compare(a.Name, b.Name)) })
	return s
}
