// Loaded only when a certificate is issued. Named exports survive the bundling of a CommonJS library.
export {
  ExtendedKeyUsage,
  ExtendedKeyUsageExtension,
  SubjectAlternativeNameExtension,
  X509CertificateGenerator,
} from '@peculiar/x509';
