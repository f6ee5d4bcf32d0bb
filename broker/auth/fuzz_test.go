package auth

import (
	"strings"
	"testing"

	"weir/broker"
)

// FuzzFiles holds that CRLF changes no verdict, and that a right needs a rule.
func FuzzFiles(f *testing.F) {
	f.Add("user a\ntopic read x/#\ntopic deny x/y\nmember r\nrole r\nqueue send q/+\npattern write d/%u/%c", "a", "x/z")
	f.Add("a:$6$c2Fs$"+strings.Repeat("A", 86)+"==\nb:"+Hash("p", true)+"\nc:"+Hash("p", false), "a", "")
	f.Fuzz(func(t *testing.T, text, user, name string) {
		crlf := []byte(strings.ReplaceAll(text, "\n", "\r\n"))
		passwords, err := ParsePasswords("p", []byte(text))
		if other, otherErr := ParsePasswords("p", crlf); (err == nil) != (otherErr == nil) || passwords.Has(user) != other.Has(user) {
			t.Fatalf("CRLF changes the passwords: %v, %v", err, otherErr)
		}
		acl, err := ParseACL("a", []byte(text))
		other, otherErr := ParseACL("a", crlf)
		if (err == nil) != (otherErr == nil) {
			t.Fatalf("CRLF changes the ACL: %v, %v", err, otherErr)
		}
		who := broker.Principal{User: user, Client: "c"}
		onTopic, onQueue := acl.onTopic(who, name), acl.onQueue(who, Send, name)
		if onTopic != other.onTopic(who, name) || onQueue != other.onQueue(who, Send, name) {
			t.Fatal("CRLF changes a verdict")
		}
		if ruled := strings.Contains(text, "pattern") || strings.Contains(text, user); !ruled && (onTopic != 0 || onQueue == granted) {
			t.Fatal("somebody whom the file does not name has a right")
		}
	})
}
