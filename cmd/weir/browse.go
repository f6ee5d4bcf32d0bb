package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"weir"
	"weir/broker/admin"
)

// preview is how much of a payload a table shows.
const preview = 80

func payloadCell(m admin.Message) string {
	switch {
	case m.Payload == nil:
		return fmt.Sprintf("(%v that is not text)", weir.Size(m.Size))
	case m.Truncated:
		return fmt.Sprintf("%s… (%v)", *m.Payload, weir.Size(m.Size))
	}
	return *m.Payload
}

// gather asks for pages until it has so many messages. The request holds the cursor and the page's limit.
func gather[Request any](r *run, path string, request *Request, cursor *string, limit *int, bar *bar) (all admin.Page, err error) {
	defer bar.clear()
	all.Messages = []admin.Message{}
	for wanted := *limit; len(all.Messages) < wanted; {
		*limit = wanted - len(all.Messages)
		page, err := ask[admin.Page](r.Context(), r.target, path, request)
		bar.add(page.Seen)
		all.Messages, all.Seen, all.Next = append(all.Messages, page.Messages...), all.Seen+page.Seen, page.Next
		if *cursor = page.Next; err != nil || page.Next == "" {
			return all, err
		}
	}
	return all, nil
}

func pageFlags(cmd *cobra.Command, cursor *string, limit *int) *cobra.Command {
	cmd.Flags().IntVar(limit, "limit", 20, "show at most so `many`")
	cmd.Flags().StringVar(cursor, "cursor", "", "go on from where an earlier listing ended")
	return cmd
}

func newBrowse(t *target) *cobra.Command {
	var request admin.BrowseRequest
	cmd := command(t, "browse QUEUE", "Show a queue's messages, and leave them there", func(r *run) error {
		q, err := inspectQueue(r, r.args[0])
		if request.Queue = q.Name; err != nil {
			return err
		} else if !r.json && request.IDs == nil {
			request.Preview = preview
		}
		page, err := gather(r, "queues/browse", &request, &request.Cursor, &request.Limit, r.bar(q.Depth, messages))
		return show(r, page, err, func(out table) {
			out.row("ID", "AGE", "STATE", "TOPIC", "PAYLOAD")
			for _, m := range page.Messages {
				state := map[bool]string{true: "in flight", false: "ready"}[m.InFlight]
				if !m.Due.IsZero() {
					state = "due in " + age(time.Until(m.Due).Seconds())
				}
				out.row(m.ID, age(time.Since(m.Received).Seconds()), state, m.Topic, payloadCell(m))
				for i := 0; i < len(m.Headers) && request.IDs != nil; i++ {
					out.row("", "", "", m.Headers[i][0]+":", m.Headers[i][1])
				}
			}
			if page.Next != "" {
				out.row("(more: add --cursor " + page.Next + ")")
			}
		})
	})
	cmd.Example = "  weir queues browse DLQ --selector \"priority > 5\"\n  weir queues browse DLQ --id 17    # with its headers, and whole"
	return pickFlags(pageFlags(cmd, &request.Cursor, &request.Limit), &request.Pick)
}

func newCopy(t *target) *cobra.Command {
	var request admin.CopyRequest
	var payload, file string
	var set, unset []string
	cmd := command(t, "copy QUEUE ID", "Send a copy of a message, with edits, to one queue", func(r *run) (err error) {
		if request.Queue, request.ID = r.args[0], r.args[1]; r.Flags().Changed("payload") {
			request.Payload = &payload
		} else if file != "" {
			request.Base64, err = os.ReadFile(file)
		}
		if err == nil && len(set)+len(unset) > 0 {
			request.Headers, err = editHeaders(r, set, unset)
		}
		if err != nil {
			return err
		}
		return tell(r, "queues/copy", request, "A copy is in %s", cmp.Or(request.To, request.Queue))
	})
	cmd.Example = "  weir queues copy DLQ 17 --to jobs --topic jobs --payload '{\"part\": 7}' --header priority=9"
	flags := cmd.Flags()
	flags.StringVar(&request.To, "to", "", "the `queue` for the copy (default: the same)")
	flags.StringVar(&request.Topic, "topic", "", "the copy's `topic`")
	flags.StringVar(&payload, "payload", "", "the copy's payload, as `text`")
	flags.StringVar(&file, "file", "", "the copy's payload, from a `file`")
	flags.StringArrayVar(&set, "header", nil, "set a header, as `NAME=VALUE`")
	flags.StringArrayVar(&unset, "no-header", nil, "leave out the header of this `name`")
	cmd.MarkFlagsMutuallyExclusive("payload", "file")
	return cmd
}

func editHeaders(r *run, set, unset []string) ([][2]string, error) {
	page, err := ask[admin.Page](r.Context(), r.target, "queues/browse", admin.BrowseRequest{Pick: admin.Pick{Queue: r.args[0], IDs: r.args[1:2]}, Preview: 1})
	headers, added := [][2]string{}, [][2]string{}
	for _, m := range page.Messages {
		headers = append(headers, m.Headers...)
	}
	for _, header := range set {
		name, value, ok := strings.Cut(header, "=")
		if unset, added = append(unset, name), append(added, [2]string{name, value}); !ok {
			return nil, fmt.Errorf("--header is NAME=VALUE, not %q", header)
		}
	}
	return append(slices.DeleteFunc(headers, func(h [2]string) bool { return slices.Contains(unset, h[0]) }), added...), err
}

func newRetained(t *target) *cobra.Command {
	var request admin.RetainedRequest
	list := pageFlags(command(t, "list [FILTER]", "List retained values", func(r *run) error {
		if request.Filter = r.args[0]; !r.json {
			request.Preview = preview
		}
		page, err := gather(r, "retained", &request, &request.Cursor, &request.Limit, r.bar(0, messages))
		return show(r, page, err, func(out table) {
			out.row("TOPIC", "AGE", "PAYLOAD")
			for _, m := range page.Messages {
				out.row(m.Topic, age(time.Since(m.Received).Seconds()), payloadCell(m))
			}
			if page.Next != "" {
				out.row("(more: give this topic as --cursor) " + page.Next)
			}
		})
	}), &request.Cursor, &request.Limit)
	clearing := destructive(command(t, "clear FILTER", "Remove the retained values that a topic or filter matches", func(r *run) error {
		if err := r.confirm("Remove every retained value that %s matches?", r.args[0]); err != nil {
			return err
		}
		p, err := ask[admin.Progress](r.Context(), t, "retained/clear", admin.FilterRequest{Filter: r.args[0]})
		return show(r, p, err, func(out table) { out.row(count(p.Done) + " removed") })
	}))
	return group("retained", "", "List and clear retained values", list, clearing)
}
