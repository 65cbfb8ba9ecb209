package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"drayman/internal/app"
	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/launch"
	"drayman/internal/progress"
)

func (e *env) engine() *cobra.Command {
	cmd := group(&cobra.Command{Use: "engine", Short: "Install and list inference engines"})
	cmd.AddCommand(e.engineInstall(), e.engineList())
	return cmd
}

func (e *env) engineInstall() *cobra.Command {
	var o install.Options
	var pathOnly bool
	cmd := &cobra.Command{
		Use:   "install llama.cpp",
		Short: "Get llama-server, unless there is one already",
		Long: "Keep a llama-server that is on PATH. Otherwise install conda-forge's build into a private folder, with micromamba,\n" +
			"mamba or conda. With none of them, download llama.cpp's official release and check its digest. No root is needed.",
		Example:   "  drayman engine install llama.cpp\n  drayman engine install llama.cpp --from release --variant vulkan",
		ValidArgs: []string{launch.LlamaCpp},
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] != launch.LlamaCpp {
				return fmt.Errorf("the one engine that drayman installs is %s; run others with `cmd:` or `url:`", launch.LlamaCpp)
			}
			if o.From != "" && o.From != install.FromConda && o.From != install.FromRelease {
				return fmt.Errorf("--from is conda or release, not %q", o.From)
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if _, o.DataDir, err = e.dirs(); err != nil {
				return err
			}
			var stop func()
			o.Progress, stop = progress.New(e.stderr)
			o.Log = e.stderr
			build, err := install.Install(cmd.Context(), o)
			stop()
			if err != nil {
				return err
			}
			if pathOnly {
				fmt.Fprintln(e.stdout, build.Path)
				return nil
			}
			return e.showEngines(cmd.Context(), build)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.From, "from", "", "install from `conda` or release, and prefer that build from now on")
	flags.StringVar(&o.Version, "version", "", "llama.cpp's `BUILD`, such as b9222, or latest")
	flags.StringVar(&o.Variant, "variant", "", "the build for a `BACKEND`, such as cpu, cuda or vulkan")
	flags.BoolVar(&pathOnly, "print-path", false, "print only the path of llama-server")
	return e.reports(cmd)
}

func (e *env) engineList() *cobra.Command {
	return e.reports(&cobra.Command{
		Use:   "list",
		Short: "List the engines on this machine; the first is the one in use",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, dataDir, err := e.dirs()
			if err != nil {
				return err
			}
			return e.showEngines(cmd.Context(), install.List(dataDir)...)
		},
	})
}

func (e *env) showEngines(ctx context.Context, builds ...install.Build) error {
	engines, err := app.DescribeEngines(ctx, builds...)
	if err != nil {
		return err
	}
	return e.show(engines, func() {
		if len(engines) == 0 {
			fmt.Fprintln(e.stdout, "No engine is installed. Get one with `drayman engine install llama.cpp`.")
			return
		}
		var rows [][]string
		for _, b := range engines {
			var gpus []string
			for _, device := range b.Devices {
				gpus = append(gpus, device.Name)
			}
			rows = append(rows, []string{launch.LlamaCpp, b.Version, b.Origin, strings.Join(b.CPUFeatures, ","), strings.Join(gpus, ", "), b.Path})
		}
		e.table("ENGINE VERSION FROM CPU GPUS PATH", rows)
		e.warn(engines[0].Warnings)
	})
}
