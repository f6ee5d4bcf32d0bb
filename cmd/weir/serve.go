package main

import (
	"errors"
	"log/slog"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"weir"
)

func newServe(t *target) *cobra.Command {
	var listen, upstream []string
	var upstreamCA string
	var level slog.Level
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the gateway, in the foreground",
		Example: `  weir serve
  weir serve --upstream mqtts://live.example,mqtts://backup.example
  weir serve --config /etc/weir/weir.toml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			file, err := t.read()
			if err != nil {
				return err
			}
			for _, url := range listen {
				file.Listeners = append(file.Listeners, weir.ListenerConfig{URL: url})
			}
			if len(upstream) > 0 {
				file.Bridges = append(file.Bridges, weir.BridgeConfig{
					Name: "upstream", Servers: upstream, CAFile: upstreamCA,
					Out: []weir.OutRouteConfig{{RouteConfig: weir.RouteConfig{Filter: "#"}}},
				})
			} else if upstreamCA != "" {
				return errors.New("--upstream-ca needs --upstream")
			}
			if _, err := file.Check(); err != nil { // Start logs the warnings
				return err
			}
			file.Log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
			// A log whose reader has gone must not take the gateway with it.
			signal.Ignore(syscall.SIGPIPE)
			tuneCollector()
			gateway, err := weir.Start(file.Config)
			if err != nil {
				return err
			}
			<-cmd.Context().Done()
			file.Log.Info("stopping")
			return gateway.Close()
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&listen, "listen", nil, "listen on these `URLs`, beside the file's or in place of the default")
	flags.StringSliceVar(&upstream, "upstream", nil, "bridge every message to the first of these `URLs` that answers")
	flags.StringVar(&upstreamCA, "upstream-ca", "", "verify --upstream against the certificates in this PEM `file` (default: the system's)")
	flags.TextVar(&level, "log-level", slog.LevelInfo, "the least `level` to log: debug, info, warn or error")
	return cmd
}
