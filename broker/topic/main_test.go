package topic_test

import (
	"testing"

	"weir/test/seeded"
)

func TestMain(m *testing.M) { seeded.Main(m) }
