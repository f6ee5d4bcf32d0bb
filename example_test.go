package weir_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"

	"weir"
)

// A gateway in the program's own process, with no listener.
func Example() {
	if err := example(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: jobs: weld (attempt 1)
}

func example(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "weir")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	gateway, err := weir.Start(weir.Config{
		Storage:   weir.StorageConfig{Dir: dir},
		Listeners: []weir.ListenerConfig{}, // nil would be the default ones
		Log:       slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return err
	}
	defer gateway.Close()

	for job, line := range map[string]string{"paint": "3", "weld": "7"} {
		if err := gateway.Publish(ctx, "/queue/jobs", []byte(job), map[string]string{"line": line}); err != nil {
			return err
		}
	}
	jobs, err := gateway.Subscribe(ctx, "/queue/jobs", weir.SubscribeOptions{Selector: "line > 5"})
	if err != nil {
		return err
	}
	defer jobs.Close()
	job, err := jobs.Receive(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("%s: %s (attempt %d)\n", job.Topic, job.Payload, job.Attempt)
	job.Ack()
	return nil
}
