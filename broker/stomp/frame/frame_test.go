package frame_test

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"weir/broker/stomp/frame"
	"weir/test/seeded"
)

func TestMain(m *testing.M) { seeded.Main(m) }

// decode reads a stream in pieces, and describes its frames and how it ends.
func decode(stream []byte, v frame.Version, piece func() int) (frames []string) {
	in, f := frame.Reader{Limit: 1 << 20, Version: v}, frame.Frame{}
	for len(stream) > 0 {
		n := min(len(stream), piece())
		in.Feed(stream[:n])
		stream = stream[n:]
		for whole, err := in.Next(&f); whole || err != nil; whole, err = in.Next(&f) {
			if err != nil {
				return append(frames, "error")
			}
			frames = append(frames, fmt.Sprintf("%s %q %q", f.Command, f.Get("k\n:"), f.Body))
		}
	}
	return frames
}

func TestFramesReadBackHoweverTheStreamIsCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var stream []byte
		var want []string
		for range rapid.IntRange(1, 5).Draw(t, "frames") {
			value, body := rapid.StringMatching(`[a:\\\n\r é]{0,9}`).Draw(t, "value"), rapid.SliceOfN(rapid.Byte(), 0, 300).Draw(t, "body")
			f := frame.Frame{Command: "SEND", Headers: []frame.Header{{Key: "k\n:", Value: value}}, Body: body}
			stream = append(f.Append(stream, frame.V12), rapid.SampledFrom([]string{"", "\n", "\r\n\n", "X\n\nunsized\x00"}).Draw(t, "between")...)
			if want = append(want, fmt.Sprintf("SEND %q %q", value, body)); len(stream) > 8 && string(stream[len(stream)-8:]) == "unsized\x00" {
				want = append(want, `X "" "unsized"`)
			}
		}
		if got := decode(stream, frame.V12, func() int { return rapid.IntRange(1, 100).Draw(t, "piece") }); fmt.Sprint(got) != fmt.Sprint(want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func FuzzReader(f *testing.F) {
	f.Add([]byte("SEND\r\nk\\n\\c:v\ncontent-length:2\n\n\x00b\x00\nACK\nid:1\n\n\x00"), byte(2))
	f.Fuzz(func(t *testing.T, stream []byte, v byte) {
		whole, pieces := decode(stream, frame.Version(v%3), func() int { return 1 << 20 }), decode(stream, frame.Version(v%3), func() int { return 3 })
		if n := min(len(whole), len(pieces)); n > 1 && fmt.Sprint(whole[:n-1]) != fmt.Sprint(pieces[:n-1]) {
			t.Fatalf("%q in one piece, and %q in many", whole, pieces)
		}
	})
}
