package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is set by the linker in `make build`.
var version string

type versionInfo struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func currentVersion() versionInfo {
	v := versionInfo{Version: version, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok && v.Version == "" {
		v.Version = info.Main.Version
	}
	return v
}

func (e *env) version() *cobra.Command {
	return e.withJSON(&cobra.Command{
		Use:   "version",
		Short: "Show drayman's version",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			v := currentVersion()
			return e.show(v, func() { fmt.Fprintf(e.stdout, "drayman %s (%s, %s)\n", v.Version, v.Go, v.Platform) })
		},
	})
}
