package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"weir"
	"weir/broker"
	"weir/broker/admin"
)

const (
	queueHeading = "QUEUE,DEPTH,SIZE,OLDEST,CONSUMERS,DROPPED,REFUSED,MOVED"
	// step is how many messages one call of a long operation looks at.
	step = 200_000
)

func queueCells(q broker.QueueStatus) []string {
	name, oldest := q.Name, "-"
	if q.Orphaned {
		name += " (orphaned)"
	}
	if q.Paused {
		name += " (paused)"
	}
	if q.Depth > 0 {
		oldest = age(q.OldestSeconds)
	}
	return []string{name, count(q.Depth), weir.Size(q.Bytes).String(), oldest, count(q.Consumers), causes(q.Dropped), causes(q.Refused), causes(q.Moved)}
}

func messages(n uint64) string { return counted(n, "message") }

func inspectQueue(r *run, name string) (admin.QueueDetail, error) {
	return ask[admin.QueueDetail](r.Context(), r.target, "queues/inspect", admin.QueueRequest{Queue: name})
}

func queueNames(ctx context.Context, t *target, start string) (names []string) {
	page, _ := ask[admin.Listing[broker.QueueStatus]](ctx, t, "queues", admin.Paging{Search: start}) // or there are none
	for _, q := range page.Items {
		names = append(names, q.Name, strings.TrimPrefix(q.Name, "queue/"))
	}
	return names
}

func newQueues(t *target) *cobra.Command {
	var paging admin.Paging
	list := pagingFlags(command(t, "list", "List the queues, deepest first", func(r *run) error {
		page, err := ask[admin.Listing[broker.QueueStatus]](r.Context(), t, "queues", paging)
		return show(r, page, err, func(out table) { listing(out, page, paging, queueHeading, queueCells) })
	}), &paging)
	var created admin.CreateRequest
	create := command(t, "create NAME", "Make a queue, which stays until it is deleted", func(r *run) error {
		created.Name = r.args[0]
		return tell(r, "queues/create", created, "The queue %s is made", created.Name)
	})
	create.Flags().StringVar(&created.Address, "address", "", "take the messages of this MQTT topic or `filter` (default: the name)")
	create.Flags().StringVar(&created.Routing, "routing", "anycast", "`anycast` to take turns with the address's other queues, or multicast to get every message")
	create.Flags().StringVar(&created.Selector, "selector", "", "take only the messages that this `selector` matches")
	named := []*cobra.Command{
		command(t, "inspect QUEUE", "Show a queue", showQueue),
		destructive(command(t, "delete QUEUE", "Delete a queue or an orphaned backlog, with its messages", deleteQueue)),
		command(t, "pause QUEUE", "Stop a queue's deliveries; it goes on taking messages", func(r *run) error {
			return tell(r, "queues/pause", admin.QueueRequest{Queue: r.args[0]}, "%s is paused", r.args[0])
		}),
		command(t, "resume QUEUE", "Start a queue's deliveries again", func(r *run) error {
			return tell(r, "queues/resume", admin.QueueRequest{Queue: r.args[0]}, "%s is delivering", r.args[0])
		}),
		newBrowse(t), newPurge(t), newCopy(t), newExport(t), newImportQueue(t), newRetry(t), newReplay(t),
	}
	move := newMove(t)
	completing(t, 1, queueNames, named...)
	completing(t, 2, queueNames, move)
	return group("queues", "queue", "List queues, and browse, move, purge, export and import their messages", append([]*cobra.Command{list, create, move}, named...)...)
}

func showQueue(r *run) error {
	q, err := inspectQueue(r, r.args[0])
	return show(r, q, err, func(out table) {
		for i, cell := range queueCells(q.QueueStatus) {
			heading := strings.Split(queueHeading, ",")[i]
			out.row(heading[:1]+strings.ToLower(heading[1:]), cell)
		}
		out.row("Of the depth", fmt.Sprintf("%s in flight, %s scheduled", count(q.InFlight), count(q.Scheduled)))
		out.row("Since the start", fmt.Sprintf("%s accepted, %s delivered", count(q.Accepted), count(q.Delivered)))
		out.row("Filters", cmp.Or(strings.Join(q.Filters, ", "), "none"))
		if def := q.Definition; def != nil {
			out.row("Routing", map[bool]string{true: "anycast", false: "multicast"}[def.Anycast])
			out.row("Selector", cmp.Or(def.Selector, "none"))
		}
	})
}

func deleteQueue(r *run) error {
	q, err := inspectQueue(r, r.args[0])
	if err == nil {
		err = r.confirm("Delete %s, and its %s?", q.Name, messages(q.Depth))
	}
	if err != nil {
		return err
	}
	return tell(r, "queues/delete", admin.QueueRequest{Queue: q.Name}, "%s is deleted", q.Name)
}

func pickFlags(cmd *cobra.Command, pick *admin.Pick) *cobra.Command {
	cmd.Flags().StringVar(&pick.Selector, "selector", "", "only the messages that this `selector` matches")
	cmd.Flags().StringSliceVar(&pick.IDs, "id", nil, "only the messages with these `ids`, as browse shows them")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		// As from a variable that is not set, which must not stand for every message.
		if flags := cmd.Flags(); flags.Changed("id") && len(pick.IDs) == 0 || flags.Changed("selector") && strings.TrimSpace(pick.Selector) == "" {
			return errors.New("--id or --selector is empty")
		}
		return nil
	}
	return cmd
}

// stepwise takes an operation through a queue, with a progress bar. Its request holds the pick.
func stepwise[Request any](r *run, path string, request *Request, pick *admin.Pick, outcome string) (sum admin.Progress, err error) {
	q, err := inspectQueue(r, pick.Queue)
	bar := r.bar(q.Depth, messages)
	for pick.Step = step; err == nil; {
		var p admin.Progress
		// A step is not interrupted, so that the count is true.
		p, err = ask[admin.Progress](context.WithoutCancel(r.Context()), r.target, path, request)
		bar.add(p.Seen)
		sum.Seen, sum.Done, sum.Left = sum.Seen+p.Seen, sum.Done+p.Done, sum.Left+p.Left
		if pick.Cursor, err = p.Next, cmp.Or(err, r.Context().Err()); p.Next == "" {
			break
		}
	}
	if bar.clear(); err != nil && sum.Done > 0 {
		err = fmt.Errorf("%s %s, and then: %w", messages(sum.Done), outcome, err)
	}
	return sum, show(r, sum, err, func(out table) {
		if out.row(messages(sum.Done) + " " + outcome); q.InFlight > 0 {
			out.row(fmt.Sprintf("Consumers held %s, which stayed theirs", messages(q.InFlight)))
		}
	})
}

func newPurge(t *target) *cobra.Command {
	var pick admin.Pick
	return pickFlags(destructive(command(t, "purge QUEUE", "Discard a queue's messages", func(r *run) error {
		q, err := inspectQueue(r, r.args[0])
		if pick.Queue = q.Name; err == nil {
			which := map[bool]string{true: "all", false: "those that match, of"}[pick.Selector == "" && pick.IDs == nil]
			err = r.confirm("Discard %s the %s in %s?", which, messages(q.Depth), q.Name)
		}
		if err == nil {
			_, err = stepwise(r, "queues/purge", &pick, &pick, "discarded")
		}
		return err
	})), &pick)
}

func newMove(t *target) *cobra.Command {
	var request admin.MoveRequest
	cmd := command(t, "move QUEUE TO", "Move messages to the end of another queue, route or session", func(r *run) error {
		request.Queue, request.To = r.args[0], r.args[1]
		_, err := stepwise(r, "queues/move", &request, &request.Pick, "moved")
		return err
	})
	cmd.Example = "  weir queues move 'bridge/old/#' 'bridge/dc/#'"
	return pickFlags(cmd, &request.Pick)
}

func newRetry(t *target) *cobra.Command {
	var pick admin.Pick
	cmd := command(t, "retry [QUEUE]", "Send dead letters back to the queues and routes that they came from", func(r *run) error {
		pick.Queue = cmp.Or(r.args[0], "DLQ")
		sum, err := stepwise(r, "queues/retry", &pick, &pick, "went back")
		if err != nil && r.args[0] == "" && strings.Contains(err.Error(), broker.ErrNoQueue.Error()) {
			return show(r, sum, nil, func(out table) { out.row("There are no dead letters in DLQ.") })
		} else if err == nil && sum.Left > 0 {
			return fmt.Errorf("%s stayed, as their queues have gone or are full, or they are not dead letters", count(sum.Left))
		}
		return err
	})
	cmd.Example = "  weir retry\n  weir retry DLQ --selector \"_AMQ_ORIG_QUEUE LIKE 'bridge/%'\""
	return pickFlags(cmd, &pick)
}

func newReplay(t *target) *cobra.Command {
	var request admin.ReplayRequest
	cmd := command(t, "replay QUEUE", "Put consumed messages back in a queue that has a retention time", func(r *run) error {
		request.Queue = r.args[0]
		p, err := ask[admin.Progress](r.Context(), t, "queues/replay", request)
		return show(r, p, err, func(out table) { out.row(messages(p.Done) + " put back in the queue") })
	})
	cmd.Example = "  weir replay jobs --since 30m"
	cmd.Flags().TextVar(&request.Within, "since", weir.Duration(0), "replay what the queue received within this `time`")
	_ = cmd.MarkFlagRequired("since") // it exists
	return cmd
}
