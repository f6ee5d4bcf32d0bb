import org.apache.activemq.broker.BrokerService;

/** Runs ActiveMQ Classic in the working folder, with a connector at each URL that it is given. */
public class Classic {
    public static void main(String[] urls) throws Exception {
        BrokerService broker = new BrokerService();
        broker.setUseJmx(false);
        broker.setAdvisorySupport(false);
        for (String url : urls) {
            broker.addConnector(url);
        }
        broker.start();
        broker.waitUntilStopped();
    }
}
