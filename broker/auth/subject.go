package auth

import (
	"crypto/x509"
	"encoding/asn1"
	"fmt"
	"slices"
	"strings"
)

// attributeNames returns OpenSSL's short names, by object identifier.
func attributeNames() map[string]string {
	return map[string]string{
		"2.5.4.3": "CN", "2.5.4.4": "SN", "2.5.4.5": "serialNumber", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST", "2.5.4.9": "street",
		"2.5.4.10": "O", "2.5.4.11": "OU", "2.5.4.12": "title", "2.5.4.13": "description", "2.5.4.15": "businessCategory", "2.5.4.17": "postalCode",
		"2.5.4.41": "name", "2.5.4.42": "GN", "2.5.4.43": "initials", "2.5.4.44": "generationQualifier", "2.5.4.46": "dnQualifier",
		"2.5.4.65": "pseudonym", "2.5.4.97": "organizationIdentifier", "0.9.2342.19200300.100.1.1": "UID", "0.9.2342.19200300.100.1.25": "DC",
		"1.2.840.113549.1.9.1": "emailAddress", "1.2.840.113549.1.9.2": "unstructuredName",
	}
}

type attribute struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

// attributeSET is a relative name. Package asn1 goes by the end of its name.
type attributeSET []attribute

// SubjectOf returns a certificate's subject as Mosquitto's ACL files have it, which is as
// `openssl x509 -subject -nameopt RFC2253` prints it. Go's own form has another order,
// drops a repeated common name, and does not know emailAddress. It is empty if it cannot be read.
func SubjectOf(cert *x509.Certificate) string {
	var sets []attributeSET
	if _, err := asn1.Unmarshal(cert.RawSubject, &sets); err != nil {
		return ""
	}
	names := attributeNames()
	var parts []string
	for _, set := range slices.Backward(sets) {
		var values []string
		for _, a := range slices.Backward(set) {
			var text string
			if _, err := asn1.Unmarshal(a.Value.FullBytes, &text); err == nil && names[a.Type.String()] != "" {
				values = append(values, names[a.Type.String()]+"="+escapeAttribute(text))
			} else {
				values = append(values, fmt.Sprintf("%s=#%X", a.Type, a.Value.FullBytes))
			}
		}
		parts = append(parts, strings.Join(values, "+"))
	}
	return strings.Join(parts, ",")
}

// escapeAttribute follows RFC 2253, section 2.4, and writes what is not printable ASCII in hexadecimal.
func escapeAttribute(text string) string {
	var out strings.Builder
	for i, b := range []byte(text) {
		switch {
		case b < ' ' || b > '~':
			fmt.Fprintf(&out, `\%02X`, b)
			continue
		case strings.IndexByte(`,+"\<>;`, b) >= 0, b == '#' && i == 0, b == ' ' && (i == 0 || i == len(text)-1):
			out.WriteByte('\\')
		}
		out.WriteByte(b)
	}
	return out.String()
}

// CommonNameOf returns a certificate's first common name, as Mosquitto takes it. Go's own is the last.
func CommonNameOf(cert *x509.Certificate) string {
	for _, a := range cert.Subject.Names {
		if name, ok := a.Value.(string); ok && a.Type.Equal(asn1.ObjectIdentifier{2, 5, 4, 3}) {
			return name
		}
	}
	return ""
}
