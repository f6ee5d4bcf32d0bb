import java.io.PrintWriter;
import java.util.Base64;
import javax.jms.JMSConsumer;
import javax.jms.JMSContext;
import javax.jms.Message;
import org.apache.activemq.artemis.jms.client.ActiveMQConnectionFactory;

/** Empties Artemis queues as a JMS consumer, and prints a line for each message: queue, body, priority, group and topic. */
public class Drain {
    public static void main(String[] args) throws Exception {
        try (JMSContext jms = new ActiveMQConnectionFactory(args[0]).createContext(JMSContext.AUTO_ACKNOWLEDGE);
                PrintWriter out = new PrintWriter(System.out)) {
            for (int i = 1; i < args.length; i++) {
                JMSConsumer consumer = jms.createConsumer(args[i].contains("::") ? jms.createTopic(args[i]) : jms.createQueue(args[i]));
                for (Message m; (m = consumer.receive(6000)) != null;) {
                    String body = Base64.getEncoder().encodeToString(m.getBody(byte[].class));
                    out.println(String.join(" ", args[i], body, "" + m.getJMSPriority(), m.getStringProperty("JMSXGroupID"), m.getStringProperty("weir_topic")));
                }
            }
        }
        System.exit(0);
    }
}
