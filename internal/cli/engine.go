package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"drayman/internal/app"
	"drayman/internal/engine/catalog"
	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/launch"
	"drayman/internal/progress"
	"drayman/internal/suggest"
)

func (e *env) engine() *cobra.Command {
	cmd := group(&cobra.Command{Use: "engine", Short: "Install and list inference engines"})
	cmd.AddCommand(e.engineInstall(), e.engineList(), engineServe(), e.campaignCheck())
	return cmd
}

func engineNames() []string {
	names := []string{launch.LlamaCpp}
	for _, engine := range catalog.All {
		names = append(names, engine.Name)
	}
	return names
}

// engineServe is the worker that stands before an engine. `serve` starts it.
func engineServe() *cobra.Command {
	return &cobra.Command{
		Use: "serve ENGINE", Hidden: true, DisableFlagParsing: true, Args: needs("an engine"),
		RunE: func(cmd *cobra.Command, args []string) error {
			engine, ok := catalog.Named(args[0])
			if !ok {
				return wrongUse{errors.New("this command is for drayman's own use; see `drayman serve`")}
			}
			return engine.Serve(cmd.Context(), args[1:])
		},
	}
}

func (e *env) engineInstall() *cobra.Command {
	var o install.Options
	var pathOnly bool
	names := engineNames()
	cmd := &cobra.Command{
		Use:   "install ENGINE...",
		Short: "Get engines, unless they are there already",
		Long: "The engines are " + strings.Join(names, ", ") + ". One that is on PATH is kept.\n" +
			"Otherwise it goes into a private folder: from conda-forge with micromamba, mamba or conda, or from PyPI. With none of\n" +
			"those tools, llama.cpp comes from its official release, whose digest is checked. No root is needed.",
		Example:   "  drayman engine install llama.cpp\n  drayman engine install llama.cpp --from release --variant vulkan\n  drayman engine install rapidocr piper",
		ValidArgs: names,
		Args: func(cmd *cobra.Command, args []string) error {
			for _, name := range args {
				if !slices.Contains(names, name) {
					return fmt.Errorf("there is no engine %q%s; drayman installs %s, and runs others with `cmd:` or `url:`",
						name, suggest.Hint(name, names), strings.Join(names, ", "))
				} else if name != launch.LlamaCpp && o.From+o.Version+o.Variant != "" {
					return errors.New("--from, --version and --variant are for llama.cpp alone")
				}
			}
			if o.From != "" && o.From != install.FromConda && o.From != install.FromRelease {
				return fmt.Errorf("--from is conda or release, not %q", o.From)
			}
			return needs("an engine: "+strings.Join(names, ", "))(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if _, o.DataDir, err = e.dirs(); err != nil {
				return err
			}
			var stop func()
			o.Progress, stop = progress.New(e.stderr)
			o.Log = e.stderr
			engines, err := app.Install(cmd.Context(), args, o, !pathOnly)
			stop()
			if len(engines) == 0 {
				return err
			} else if !pathOnly {
				return errors.Join(err, e.showEngines(engines))
			}
			for _, engine := range engines {
				fmt.Fprintln(e.stdout, engine.Path)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.From, "from", "", "install from `conda` or release, and prefer that build from now on")
	flags.StringVar(&o.Version, "version", "", "llama.cpp's `BUILD`, such as b9222, or latest")
	flags.StringVar(&o.Variant, "variant", "", "the build for a `BACKEND`, such as cpu, cuda or vulkan")
	flags.BoolVar(&pathOnly, "print-path", false, "print only the path of each engine's program")
	return e.withJSON(cmd)
}

func (e *env) engineList() *cobra.Command {
	return e.withJSON(&cobra.Command{
		Use:   "list",
		Short: "List the engines on this machine; the first of each is the one in use",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, dataDir, err := e.dirs()
			if err != nil {
				return err
			}
			engines, err := app.ListEngines(cmd.Context(), dataDir)
			if err != nil {
				return err
			}
			return e.showEngines(engines)
		},
	})
}

func (e *env) showEngines(engines []app.Engine) error {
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
			rows = append(rows, []string{b.Name, b.Version, b.Origin, strings.Join(b.CPUFeatures, ","), strings.Join(gpus, ", "), b.Path})
		}
		e.table("ENGINE VERSION FROM CPU GPUS PATH", rows)
		e.warn(engines[0].Warnings)
	})
}
