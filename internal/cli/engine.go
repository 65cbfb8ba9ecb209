package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"drayman/internal/core/launch"
	"drayman/internal/engine/builds"
	"drayman/internal/engine/catalog"
	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/text/progress"
	"drayman/internal/text/suggest"
)

func (e *env) engine() *cobra.Command {
	cmd := group(&cobra.Command{Use: "engine", Short: "Install, upgrade and list inference engines"})
	cmd.AddCommand(e.engineInstall(), e.engineUpgrade(), e.engineList(), engineServe(), e.campaignCheck())
	return cmd
}

func engineNames() []string {
	names := []string{launch.LlamaCpp}
	for _, engine := range catalog.KitSpecs {
		names = append(names, engine.Name)
	}
	return names
}

// engineServe is the worker that stands before an engine. `serve` starts it.
func engineServe() *cobra.Command {
	return &cobra.Command{
		Use: "serve ENGINE", Hidden: true, DisableFlagParsing: true, Args: needs("an engine"),
		RunE: func(cmd *cobra.Command, args []string) error {
			engine, ok := catalog.KitSpec(args[0])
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
		Use:   "install [ENGINE...]",
		Short: "Get engines, unless good builds are there already",
		Long: "The engines are " + strings.Join(names, ", ") + "; the default is llama.cpp. Each goes into a private folder, without root.\n" +
			"For llama.cpp and whisper.cpp it takes the fastest build that runs on this machine: the project's release, Debian's or\n" +
			"conda-forge's. One on PATH is kept if it wastes neither the CPU nor the GPU.",
		Example:   "  drayman engine install\n  drayman engine install llama.cpp --variant vulkan\n  drayman engine install rapidocr piper",
		ValidArgs: names,
		Args: func(cmd *cobra.Command, args []string) error {
			for _, name := range args {
				if !slices.Contains(names, name) {
					return fmt.Errorf("there is no engine %q%s; drayman installs %s, and runs others with `cmd:` or `url:`",
						name, suggest.Hint(name, names), strings.Join(names, ", "))
				} else if install.Named(name) == nil && o.From+o.Version+o.Variant != "" {
					return errors.New("--from, --version and --variant are for llama.cpp and whisper.cpp alone")
				}
			}
			if o.From != "" && !slices.Contains(install.Routes, o.From) {
				return fmt.Errorf("--from is release, debian or conda, not %q", o.From)
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			_, o.DataDir, err = e.dirs()
			if err != nil {
				return err
			}
			if len(args) == 0 {
				args = []string{launch.LlamaCpp}
			}
			stop := e.reportInstall(&o)
			engines, err := builds.Install(cmd.Context(), args, o, !pathOnly)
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
	flags.StringVar(&o.From, "from", "", "install from one `ORIGIN` alone: release, debian or conda")
	flags.StringVar(&o.Version, "version", "", "a `BUILD`, such as b9222, or latest")
	flags.StringVar(&o.Variant, "variant", "", "the build for a `BACKEND`, such as cpu, cuda or vulkan")
	flags.BoolVar(&pathOnly, "print-path", false, "print only the path of each engine's program")
	return e.withJSON(cmd)
}

// reportInstall has an install show its steps on stderr, until stop is called.
func (e *env) reportInstall(o *install.Options) (stop func()) {
	o.Log = e.stderr
	o.Progress, stop = progress.New(e.stderr)
	return stop
}

func (e *env) engineUpgrade() *cobra.Command {
	var back bool
	cmd := &cobra.Command{
		Use:   "upgrade [ENGINE...]",
		Short: "Move llama.cpp or whisper.cpp to its newest build, or back",
		Long: "Without a name it upgrades llama.cpp, and whisper.cpp if that is installed. The build before stays on disk.\n" +
			"A running server uses the new build for each model from its next load.",
		Example:   "  drayman engine upgrade\n  drayman engine upgrade --back",
		ValidArgs: []string{launch.LlamaCpp, launch.Whisper},
		Args: func(_ *cobra.Command, args []string) error {
			for _, name := range args {
				if install.Named(name) == nil {
					return fmt.Errorf("only llama.cpp and whisper.cpp are upgraded, not %q; `drayman engine install` gets the others in the versions that drayman is tested with", name)
				}
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var o install.Options
			_, o.DataDir, err = e.dirs()
			if err != nil {
				return err
			}
			stop := e.reportInstall(&o)
			engines, err := builds.Upgrade(cmd.Context(), args, o, back)
			stop()
			if len(engines) == 0 {
				return err
			}
			return errors.Join(err, e.showEngines(engines))
		},
	}
	cmd.Flags().BoolVar(&back, "back", false, "return to the previous build, of llama.cpp unless another engine is named")
	return e.withJSON(cmd)
}

func (e *env) engineList() *cobra.Command {
	return e.withJSON(&cobra.Command{
		Use:   "list",
		Short: "List the engines on this machine, with the current and the previous build of each",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, dataDir, err := e.dirs()
			if err != nil {
				return err
			}
			return e.showEngines(builds.List(cmd.Context(), dataDir))
		},
	})
}

func (e *env) showEngines(engines []builds.Engine) error {
	return e.show(engines, func() {
		if len(engines) == 0 {
			fmt.Fprintln(e.stdout, "No engine is installed. `drayman serve` gets llama.cpp when a model needs it, and `drayman engine install` gets it now.")
			return
		}
		var rows [][]string
		for _, b := range engines {
			var gpus []string
			for _, device := range b.Devices {
				gpus = append(gpus, device.Name)
			}
			rows = append(rows, []string{b.Name, b.Version, b.Origin, strings.Join(b.CPUFeatures, ","), strings.Join(gpus, ", "), b.Path, b.Role})
		}
		e.table("ENGINE VERSION FROM CPU GPUS PATH ROLE", rows)
		for _, b := range engines {
			if b.Role == install.RoleCurrent {
				e.warn(b.Warnings)
			}
		}
	})
}
