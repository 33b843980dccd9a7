import java.lang.instrument.ClassDefinition;
import java.lang.instrument.Instrumentation;
import javassist.CannotCompileException;
import javassist.ClassPool;
import javassist.CtClass;
import javassist.expr.ExprEditor;
import javassist.expr.MethodCall;

/** Changes that Hadoop has no setting for. If one can't be made, the JVM doesn't start. */
public final class SingleNodeAgent {
    public static void premain(String change, Instrumentation jvm) throws Exception {
        switch (change) {
            case "loopback" -> bindLoopbackOnly(jvm);
            case "own-address" -> connectFrom("127.0.0." + System.getenv("NODE"), jvm);
            case "same-user" -> skipOwnerChecks();
            default -> throw new IllegalArgumentException("Unknown change: " + change);
        }
    }

    /** The shuffle handler and an application master's three servers always ask for every interface. */
    private static void bindLoopbackOnly(Instrumentation jvm) throws Exception {
        CtClass net = ClassPool.getDefault().get("sun.nio.ch.Net");
        net.getMethod("bind", "(Ljava/net/ProtocolFamily;Ljava/io/FileDescriptor;Ljava/net/InetAddress;I)V")
                .insertBefore("if ($3.isAnyLocalAddress()) $3 = java.net.InetAddress.getLoopbackAddress();");
        jvm.redefineClasses(new ClassDefinition(Class.forName(net.getName()), net.toBytecode()));
    }

    /** A NameNode knows a DataNode by the address that it calls from, which on loopback is always the same. */
    private static void connectFrom(String address, Instrumentation jvm) throws Exception {
        CtClass net = ClassPool.getDefault().get("sun.nio.ch.Net");
        net.getMethod("connect", "(Ljava/net/ProtocolFamily;Ljava/io/FileDescriptor;Ljava/net/InetAddress;I)I")
                .insertBefore("if (localPort($2) == 0) bind($1, $2, java.net.InetAddress.getByName(\"" + address + "\"), 0);");
        jvm.redefineClasses(new ClassDefinition(Class.forName(net.getName()), net.toBytecode()));
    }

    /**
     * With Kerberos, Hadoop checks who owns local spill and log files through libhadoop, which Maven Central
     * doesn't have. Here one Unix user runs every daemon and task, so there is nothing to check.
     */
    private static void skipOwnerChecks() throws Exception {
        CtClass secureIo = ClassPool.getDefault().get("org.apache.hadoop.io.SecureIOUtils");
        secureIo.instrument(new ExprEditor() {
            @Override
            public void edit(MethodCall call) throws CannotCompileException {
                if (call.getMethodName().equals("isSecurityEnabled")) {
                    call.replace("$_ = false;");
                }
            }
        });
        secureIo.toClass(org.apache.hadoop.io.Writable.class);
    }
}
