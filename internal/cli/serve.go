package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"drayman/internal/app"
	"drayman/internal/config"
)

func (e *env) serve() *cobra.Command {
	var o app.ServeOptions
	var verbose bool
	cmd := &cobra.Command{
		Use:        "serve [SOURCE...]",
		SuggestFor: []string{"start"},
		Short:      "Serve the pulled and the configured models, and any sources named here",
		Long: "Serve the pulled models and those of the configuration file behind one port, loading and unloading them as requests need.\n" +
			"Each SOURCE is served too, and needs no file. The file is read again whenever it changes.",
		Example: "  drayman serve\n  drayman serve hf:HuggingFaceTB/SmolLM2-135M-Instruct ./embedder.gguf\n" +
			"  drayman serve --tls-cert fullchain.pem --tls-key privkey.pem --log-format json --log-requests",
		RunE: func(cmd *cobra.Command, sources []string) (err error) {
			for _, source := range sources {
				if ext := strings.ToLower(filepath.Ext(source)); ext == ".yaml" || ext == ".yml" {
					return wrongUse{fmt.Errorf("name a configuration file with a flag: `drayman serve -f %s`", source)}
				}
			}
			o.ConfigPath, o.StateDir, err = e.paths()
			if err != nil {
				return err
			}
			if o.Listen != "" {
				o.Listen, err = config.ParseListen(o.Listen)
				if err != nil {
					return wrongUse{err}
				}
			}
			o.LogFormat = strings.ToLower(o.LogFormat)
			if o.LogFormat != "" && o.LogFormat != "text" && o.LogFormat != "json" {
				return wrongUse{fmt.Errorf("--log-format is text or json, not %.40q", o.LogFormat)}
			}
			if (o.TLSCert == "") != (o.TLSKey == "") {
				return wrongUse{errors.New("--tls-cert and --tls-key go together; if one file holds both, name it twice")}
			}
			if verbose {
				o.LogLevel = slog.LevelDebug
			}
			reload, stop := hangups()
			defer stop()
			o.Sources, o.Stderr, o.Reload, o.Version = sources, e.stderr, reload, currentVersion().Version
			return app.Serve(cmd.Context(), o)
		},
	}
	cmd.Flags().StringVar(&o.Listen, "listen", "", "`ADDRESS` to listen on (default: the file's listen, then 127.0.0.1:8090)")
	cmd.Flags().BoolVarP(&verbose, "verbose", "v", false, "log every step of each request too")
	cmd.Flags().BoolVar(&o.LogRequests, "log-requests", false, "log one line for each request")
	cmd.Flags().StringVar(&o.LogFormat, "log-format", "", "`FORMAT` of the log: text or json (default: the file's, then text)")
	cmd.Flags().StringVar(&o.TLSCert, "tls-cert", "", "serve HTTPS with the certificate and chain in this PEM `FILE`")
	cmd.Flags().StringVar(&o.TLSKey, "tls-key", "", "PEM `FILE` with the certificate's private key")
	cmd.Flags().BoolVar(&o.Background, "background", false, "be the server that `run` and `launch` leave running")
	cmd.Flags().Lookup("background").Hidden = true
	return cmd
}

// hangups turns SIGHUP into requests to reload. It catches SIGPIPE too, so that the server outlives
// whatever was reading its log.
func hangups() (<-chan struct{}, func()) {
	signals, reload := make(chan os.Signal, 4), make(chan struct{}, 1)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGPIPE)
	go func() {
		for s := range signals {
			if s == syscall.SIGHUP && len(reload) == 0 {
				reload <- struct{}{}
			}
		}
	}()
	return reload, func() { signal.Stop(signals); close(signals) }
}
