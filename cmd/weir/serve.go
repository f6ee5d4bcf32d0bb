package main

import (
	"errors"
	"log/slog"
	"os"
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
			if upstreamCA != "" && len(upstream) == 0 {
				return errors.New("--upstream-ca needs --upstream")
			}
			log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
			source := t.source(func(c *weir.Config) {
				for _, url := range listen {
					c.Listeners = append(c.Listeners, weir.ListenerConfig{URL: url})
				}
				if c.Log = log; len(upstream) > 0 {
					c.Bridges = append(c.Bridges, weir.BridgeConfig{
						Name: "upstream", Servers: upstream, CAFile: upstreamCA,
						Out: []weir.OutRouteConfig{{RouteConfig: weir.RouteConfig{Filter: "#"}}},
					})
				}
			})
			hangUps := make(chan os.Signal, 1)
			signal.Notify(hangUps, syscall.SIGHUP)
			// A log whose reader has gone must not take the gateway with it.
			signal.Ignore(syscall.SIGPIPE)
			tuneCollector()
			gateway, err := weir.StartFrom(source)
			if err != nil {
				return err
			}
			for {
				select {
				case <-hangUps:
					_ = gateway.Reload() // it logs a failure
				case <-cmd.Context().Done():
					log.Info("stopping")
					return gateway.Close()
				}
			}
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&listen, "listen", nil, "listen on these `URLs`, beside the file's or in place of the default")
	flags.StringSliceVar(&upstream, "upstream", nil, "bridge every message to the first of these `URLs` that answers")
	flags.StringVar(&upstreamCA, "upstream-ca", "", "verify --upstream against the certificates in this PEM `file` (default: the system's)")
	flags.TextVar(&level, "log-level", slog.LevelInfo, "the least `level` to log: debug, info, warn or error")
	return cmd
}
