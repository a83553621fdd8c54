# Add to .gitlab-ci.yml. $OCCLUM_IMAGE names an image that has occlum-verify, and an earlier stage
# leaves its programs in build/ as artifacts.
occlum-verify:
  stage: test
  image:
    name: $OCCLUM_IMAGE
    entrypoint: [""]
  script:
    - occlum-verify build --require-profile gs --report occlum.xml
  artifacts:
    when: always
    reports:
      junit: occlum.xml

# OCCLUM_SIGNING_KEY is a protected variable that holds the private key in PEM.
occlum-sign:
  stage: deploy
  image:
    name: $OCCLUM_IMAGE
    entrypoint: [""]
  rules:
    - if: $CI_COMMIT_TAG
  script:
    - mkdir -p signed
    - occlum-verify build --require-profile gs --sign env:OCCLUM_SIGNING_KEY -o signed/
  artifacts:
    paths: [signed/]
