// Drives a broker with @stomp/stompjs over WebSocket, and prints what it saw.
const { Client } = require("@stomp/stompjs");
globalThis.WebSocket = require("ws");

const client = new Client({
  brokerURL: process.argv[2],
  heartbeatIncoming: 1000,
  heartbeatOutgoing: 1000,
  reconnectDelay: 0,
  onStompError(frame) {
    throw new Error(frame.headers.message);
  },
  onConnect() {
    client.subscribe("/queue/service", (request) => {
      client.publish({ destination: request.headers["reply-to"], binaryBody: request.binaryBody.reverse(), headers: { note: request.headers.note } });
      request.ack();
    }, { ack: "client-individual" });
    client.subscribe("/temp-queue/replies", (reply) => {
      console.log(client.connectedVersion, reply.headers.destination, JSON.stringify(reply.headers.note), Buffer.from(reply.binaryBody).toString("hex"));
      client.deactivate();
    });
    client.subscribe("/topic/plant.*", (message) => {
      console.log(message.headers.destination, message.body);
      client.publish({ destination: "/queue/service", binaryBody: Uint8Array.of(0, 1, 255), headers: { "reply-to": "/temp-queue/replies", note: "a:\nb" } });
    }, { "activemq.retroactive": "true" });
  },
});
client.activate();
