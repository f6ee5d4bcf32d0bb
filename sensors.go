package weir

import (
	"errors"
	"strings"

	"weir/broker/auth"
	"weir/broker/transport"
)

// MQTTSNConfig is the [mqttsn] table.
type MQTTSNConfig struct{}

// SensorListenerConfig is the keys of a [[listener]] that are for MQTT-SN.
type SensorListenerConfig struct {
	PSKFile string `toml:"psk_file"`
}

// sensorPlan is what a listener for MQTT-SN adds to its listenerPlan.
type sensorPlan struct{}

func isForSensors(e transport.Endpoint) bool { return strings.HasPrefix(e.Scheme, "mqttsn") }

func (p *plan) addSensors(_ string, _ ListenerConfig, l *listenerPlan) { l.sensors = &sensorPlan{} }

func (g *Gateway) listenForSensors(listenerPlan, *auth.Door) (socket, error) {
	return nil, errors.ErrUnsupported
}
