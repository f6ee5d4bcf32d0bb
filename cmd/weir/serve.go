package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"weir"
	"weir/broker/transport"
	"weir/storage"
	"weir/systemd"
)

const (
	// A process that dies may give up its lock a moment before its ports.
	takeoverTries = 10
	takeoverPause = 100 * time.Millisecond
	// reportersTimeout is how long a stop waits for a service manager or a bus that does not read.
	reportersTimeout = 2 * time.Second
)

// server is the serve command: its flags, and then what it runs.
type server struct {
	listen, upstream []string
	upstreamCA       string
	level            slog.Level
	standby, bus     bool

	log      *slog.Logger
	notifier *systemd.Notifier
	sockets  *systemd.Sockets
	metered  bool // at the start
}

func newServe(t *target) *cobra.Command {
	var s server
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the gateway, in the foreground",
		Example: `  weir serve
  weir serve --upstream mqtts://live.example,mqtts://backup.example
  weir serve --config /etc/weir/weir.toml`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("serve takes no arguments: for a file, write --config %s", args[0])
			} else if s.upstreamCA != "" && len(s.upstream) == 0 {
				return errors.New("--upstream-ca needs --upstream")
			}
			for _, url := range s.upstream {
				if _, err := transport.ParseEndpoint(url); err != nil {
					return fmt.Errorf("--upstream: %w", err)
				}
			}
			return s.run(cmd.Context(), t.source(s.adjust), cmd.ErrOrStderr())
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&s.listen, "listen", nil, "listen on these `URLs`, beside the file's or in place of the default")
	flags.StringSliceVar(&s.upstream, "upstream", nil, "bridge every message to the first of these `URLs` that answers")
	flags.StringVar(&s.upstreamCA, "upstream-ca", "", "verify --upstream against the certificates in this PEM `file` (default: the system's)")
	flags.TextVar(&s.level, "log-level", slog.LevelInfo, "the least `level` to log: debug, info, warn or error")
	flags.BoolVar(&s.standby, "standby", false, "if another Weir has the data folder, wait, and take over when it ends")
	flags.BoolVar(&s.bus, "dbus", true, "use the system bus, if there is one")
	return cmd
}

func (s *server) adjust(c *weir.Config) {
	c.Log, c.Sockets, c.OnReload, c.Metered = s.log, s.sockets, s.notifier.Reloading, s.metered
	for _, url := range s.listen {
		c.Listeners = append(c.Listeners, weir.ListenerConfig{URL: url})
	}
	if len(s.upstream) > 0 {
		c.Bridges = append(c.Bridges, weir.BridgeConfig{
			Name: "upstream", Servers: s.upstream, CAFile: s.upstreamCA,
			Out: []weir.OutRouteConfig{{RouteConfig: weir.RouteConfig{Filter: "#"}}},
		})
	}
}

func (s *server) run(ctx context.Context, source weir.Source, stderr io.Writer) error {
	s.log = slog.New(slog.NewTextHandler(stderr, &slog.HandlerOptions{Level: s.level}))
	if journal := systemd.NewJournal(s.level); journal != nil {
		s.log = slog.New(journal)
		defer journal.Flush()
	}
	s.notifier, s.sockets = &systemd.Notifier{Log: s.log}, systemd.InheritSockets(s.log, !s.standby)
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	// A log whose reader has gone must not take the gateway with it.
	signal.Ignore(syscall.SIGPIPE)
	tuneCollector()

	gateway, err := s.start(ctx, source)
	if s.standby && errors.Is(err, storage.ErrLocked) {
		s.log.Info("standing by", "reason", err)
		gateway, err = s.standBy(ctx, source)
	}
	if errors.Is(err, context.Canceled) {
		return nil
	} else if err != nil {
		return err
	}
	s.sockets.Serving()
	var reporters sync.WaitGroup
	reporters.Go(func() { s.notifier.Serve(ctx, gateway) })
	if s.bus {
		reporters.Go(func() { systemd.ServeBus(ctx, gateway, s.log) })
	}
	for ctx.Err() == nil {
		select {
		case <-hangUps:
			_ = gateway.Reload() // it logs a failure
		case <-ctx.Done():
		}
	}
	s.log.Info("stopping")
	reported, done := context.WithTimeout(context.Background(), reportersTimeout)
	go func() { reporters.Wait(); done() }()
	<-reported.Done()
	s.sockets.Leaving()
	return gateway.Close()
}

func (s *server) start(ctx context.Context, source weir.Source) (*weir.Gateway, error) {
	s.metered = s.bus && systemd.Metered(ctx)
	return weir.StartFrom(source)
}

// standBy starts the gateway once its data folder is free, on the configuration as it is then.
func (s *server) standBy(ctx context.Context, source weir.Source) (*weir.Gateway, error) {
	file, err := source.Read()
	if err != nil {
		return nil, err
	}
	dir, err := file.DataDir()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var feeder sync.WaitGroup
	defer feeder.Wait()
	defer cancel()
	feeder.Go(func() { s.notifier.StandBy(ctx) })
	for tries := 0; ; time.Sleep(takeoverPause) {
		if err := storage.AwaitUnlocked(ctx, dir); err != nil {
			return nil, err
		}
		gateway, err := s.start(ctx, source)
		if errors.Is(err, storage.ErrLocked) { // another standby was quicker
			tries = 0
		} else if tries++; err == nil || tries == takeoverTries {
			return gateway, err
		}
	}
}
